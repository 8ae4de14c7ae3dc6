//! Kernel dispatch packets, checked against the kernel's descriptor and metadata.

use std::sync::Arc;

use stand_in::image::number;
use stand_in::launch::{DEVICE_ENVIRONMENT, Launch};
use stand_in::memory::Span;
use stand_in::{log, setting};

use crate::agent::Agent;
use crate::engine::Ending;
use crate::executable::{self, Kernel};
use crate::memory::{self, GROUP_BYTES};
use crate::queue::{Packet, Reporter};
use crate::status::*;
use crate::system;

/// Where the `malloc` of LLVM 19's device library finds its memory.
const HEAP: &str = "__omp_rtl_device_memory_pool";

/// ROCr's limit, in bytes.
const MAX_WAVE_SCRATCH: usize = 8_387_584;

pub struct Dispatch {
    gpu: usize,
    packet: Packet,
    kernel: Arc<Kernel>,
    /// As they were when the packet was published.
    arguments: Vec<u8>,
}

impl Dispatch {
    pub fn check(gpu: usize, packet: Packet) -> Self {
        let kernel = executable::kernel(gpu, number(&packet, 32, 8));
        let mut dispatch = Self { gpu, packet, kernel, arguments: Vec::new() };
        dispatch.arguments = dispatch.read_arguments();
        dispatch.check_geometry();
        dispatch.check_hidden_arguments();
        log::line(format_args!("queued {}", dispatch.kernel.name));
        dispatch
    }

    fn insist(&self, condition: bool, cause: &str) {
        insist(condition, format_args!("{}: {cause}", self.kernel.name));
    }

    fn field(&self, offset: usize, size: usize) -> usize {
        number(&self.packet, offset, size)
    }

    fn threads(&self, axis: usize) -> usize {
        self.field(4 + 2 * axis, 2)
    }

    fn grid(&self, axis: usize) -> usize {
        self.field(12 + 4 * axis, 4)
    }

    fn dynamic_shared_bytes(&self) -> usize {
        self.field(28, 4) - self.kernel.group_size
    }

    fn read_arguments(&self) -> Vec<u8> {
        let (start, size) = (self.field(40, 8), self.kernel.kernarg_size);
        if size == 0 {
            return Vec::new();
        }
        let span = memory::reach(self.gpu, start, size);
        self.insist(memory::is_kernarg(&span), "the arguments are not in a pool for them");
        self.insist(start.is_multiple_of(16), "the arguments are misaligned");
        // SAFETY: the span is not pageable memory.
        unsafe { span.read() }
    }

    fn check_geometry(&self) {
        let (kernel, dimensions) = (&self.kernel, self.field(2, 2));
        self.insist((1..=3).contains(&dimensions), "a grid has one to three dimensions");
        self.insist(self.field(10, 2) | self.field(48, 8) == 0, "reserved fields are not zero");
        for axis in 0..3 {
            let (threads, grid) = (self.threads(axis), self.grid(axis));
            self.insist(threads > 0 && grid > 0, "the grid is empty");
            self.insist(grid.is_multiple_of(threads), "the last block is partial");
            self.insist(axis < dimensions || grid == 1, "an unused dimension is not 1");
        }
        let threads: usize = (0..3).map(|axis| self.threads(axis)).product();
        self.insist(threads <= kernel.max_threads, "the block is larger than the kernel allows");
        let group_sizes = kernel.group_size..=GROUP_BYTES;
        self.insist(group_sizes.contains(&self.field(28, 4)), "the group segment's size is wrong");
        let least_private = kernel.private_size.max(kernel.uses_dynamic_stack.into());
        self.insist(self.field(24, 4) >= least_private, "the private segment is too small");
        let scratch = self.field(24, 4) * kernel.lanes;
        self.insist(scratch <= MAX_WAVE_SCRATCH, "a wavefront's private segments are too large");
    }

    fn check_hidden_arguments(&self) {
        for (kind, place) in &self.kernel.hidden {
            let axis = "xyz".find(&kind[kind.len() - 1..]).unwrap_or(0);
            let expected = match kind.trim_end_matches(['x', 'y', 'z']) {
                "block_count_" => self.grid(axis) / self.threads(axis),
                "group_size_" => self.threads(axis),
                "grid_dims" => self.field(2, 2),
                "dynamic_lds_size" => self.dynamic_shared_bytes(),
                _ => 0,
            };
            let found = number(&self.arguments, place.start, place.len());
            self.insist(found == expected, &format!("{kind} is {found}, not {expected}"));
        }
    }

    /// Logs what the launch's own record leaves out.
    fn record(&self) {
        let kernel = &self.kernel;
        let hidden = &self.arguments[kernel.explicit_size..];
        let (name, fields) = (&kernel.name, log::hex(&self.packet[..32]));
        let (device, hidden) = (self.gpu, log::hex(hidden));
        log::line(format_args!("packet {name} device={device} fields={fields} hidden={hidden}"));
        if let Some(&address) = kernel.module.variables.get(HEAP).map(|block| &block.start) {
            // SAFETY: the span is not pageable memory.
            let heap = unsafe { memory::reach(self.gpu, address, 16).read() };
            // It takes from the first word on, up to the variable's own address plus the second.
            let start = number(&heap, 0, 8);
            let room = address.wrapping_add(number(&heap, 8, 8)).wrapping_sub(start) as isize;
            let fits = Span::known(start, room as usize).is_ok();
            log::line(format_args!("heap room={room} allocated={fits}"));
        }
    }

    pub fn run(self, reporter: Reporter) -> Ending {
        // Its executable must still be loaded.
        let kernel = executable::kernel(self.gpu, self.field(32, 8));
        self.insist(self.read_arguments() == self.arguments, "the arguments changed before it ran");
        self.record();
        let words = self.arguments[..kernel.explicit_size].chunks(8);
        let words = words.map(|word| memory::pass_to_kernel(self.gpu, number(word, 0, word.len())));
        let launch = Launch {
            device: self.gpu,
            kernel: kernel.name.clone(),
            blocks: [0, 1, 2].map(|axis| (self.grid(axis) / self.threads(axis)) as u32),
            threads: [0, 1, 2].map(|axis| self.threads(axis) as u32),
            dynamic_shared_bytes: self.dynamic_shared_bytes() as u32,
            arguments: words.flat_map(usize::to_le_bytes).collect(),
            kernel_environment: kernel.environment.clone(),
            device_environment: kernel
                .module
                .variables
                .get(DEVICE_ENVIRONMENT)
                .map(|block| block.start),
            twin: kernel.module.twin.clone(),
        };
        // SAFETY: the arguments have the kernel's size, and the runtime answers for their values.
        match unsafe { launch.submit() }() {
            Ok(()) => Ending::Done,
            Err(_) => Ending::Fault(Box::new(move || report_fault(self.gpu, reporter))),
        }
    }
}

fn report_fault(gpu: usize, Reporter { callback, queue, data }: Reporter) {
    const PAGE_NOT_PRESENT: u64 = 1;
    const RESET_AFTER_HANG: u64 = 1 << 32 | 1;
    let agent = Agent::Gpu(gpu).handle();
    match setting::<String>("FAULT_KIND").as_deref().unwrap_or("memory") {
        "memory" => system::raise([0, agent, 0xdead000, PAGE_NOT_PRESENT]),
        "reset" => system::raise([1, agent, RESET_AFTER_HANG, 0]),
        // SAFETY: the callback was given with its data.
        "trap" => unsafe { callback(EXCEPTION, queue, data) },
        other => log::fatal(format_args!("STAND_IN_FAULT_KIND cannot be {other:?}")),
    }
}
