//! Turns a launch into a dispatch packet and its argument bytes.

use std::sync::Arc;

use hsa_sys::{HSA_KERNEL_DISPATCH_PACKET_SETUP_DIMENSIONS, hsa_kernel_dispatch_packet_t};
use offload_images::code_object::KernelMetadata;
use plugin_abi::extension::Parameter;
use plugin_abi::{Error, Launch, Result};

use crate::memory::Buffers;
use crate::stream::Stream;

/// Offsets in the implicit arguments of code object versions 5 and 6. They follow the explicit
/// ones, and the rest of them is zero: no partial blocks, no offsets, no services.
mod implicit {
    pub const ALIGNMENT: usize = 8;
    pub const BLOCK_COUNTS: usize = 0;
    pub const GROUP_SIZES: usize = 12;
    pub const GRID_DIMENSIONS: usize = 64;
    pub const DYNAMIC_LDS_SIZE: usize = 120;
}

/// Compilers stay far below this, and a damaged image must not take the host's memory.
const MAX_ARGUMENT_BYTES: usize = 1 << 20;

const DEFAULT_STACK_SIZE: u32 = 16 << 10;
/// ROCr refuses a dispatch in which the stacks of one wavefront's threads add up to more.
const MAX_WAVEFRONT_STACK: u32 = 8191 << 10;

pub struct Kernel {
    name: Arc<str>,
    descriptor: u64,
    pub parameters: Vec<Parameter>,
    explicit_size: usize,
    buffer_size: usize,
    max_threads: u32,
    pub group_size: u32,
    private_size: u32,
}

impl Kernel {
    /// `stack_size` is for a kernel whose need the compiler could not tell, as with recursion.
    pub fn new(
        name: &str,
        metadata: &KernelMetadata,
        descriptor: u64,
        stack_size: usize,
    ) -> Result<Self> {
        let parameters: Vec<_> = metadata.parameters().collect();
        let end = parameters.iter().map(|parameter| parameter.offset + parameter.size).max();
        let explicit_size = end.unwrap_or(0).next_multiple_of(implicit::ALIGNMENT);
        // Buffers are aligned to their size.
        let buffer_size =
            explicit_size.max(metadata.kernarg_size.max(metadata.kernarg_alignment) as usize);
        if buffer_size > MAX_ARGUMENT_BYTES {
            return Err(Error::failed(format_args!(
                "kernel {name} takes {buffer_size} bytes of arguments; the limit is \
                 {MAX_ARGUMENT_BYTES}"
            )));
        }
        let stack_size = match metadata.uses_dynamic_stack {
            true => dynamic_stack(stack_size, metadata.wavefront_size)?,
            false => 0,
        };
        Ok(Self {
            name: name.into(),
            descriptor,
            parameters,
            explicit_size,
            buffer_size,
            max_threads: metadata.max_workgroup_size,
            group_size: metadata.group_size,
            private_size: metadata.private_size.max(stack_size),
        })
    }

    /// # Safety
    /// The kernel's module is loaded on the stream's GPU, and the arguments are its own.
    pub unsafe fn launch(
        &self,
        stream: &Stream,
        buffers: &'static Buffers,
        max_group_size: u32,
        launch: &Launch,
    ) -> Result<()> {
        let refuse = |cause: String| Error::failed(format_args!("kernel {} {cause}", self.name));
        let given = launch.argument_bytes.next_multiple_of(implicit::ALIGNMENT);
        if given != self.explicit_size {
            let wanted = self.explicit_size;
            return Err(refuse(format!("takes {wanted} bytes of arguments and was given {given}")));
        }
        let threads = launch.threads.into_iter().fold(1, u32::saturating_mul);
        if threads > self.max_threads {
            let most = self.max_threads;
            return Err(refuse(format!("was built for blocks of {most} threads, not {threads}")));
        }
        let group_segment_size = self.group_size.saturating_add(launch.dynamic_shared_bytes);
        if group_segment_size > max_group_size {
            return Err(refuse(format!(
                "needs {group_segment_size} bytes of shared memory and the GPU has {max_group_size}"
            )));
        }
        // A packet counts work-items, not blocks.
        let [Some(grid_size_x), Some(grid_size_y), Some(grid_size_z)] =
            [0, 1, 2].map(|axis| launch.blocks[axis].checked_mul(launch.threads[axis]))
        else {
            return Err(refuse(format!("has more than {} threads in one dimension", u32::MAX)));
        };
        let dimensions = if grid_size_z > 1 { 3 } else { 1 + u16::from(grid_size_y > 1) };

        let mut buffer = buffers.take(self.buffer_size)?;
        // SAFETY: the buffer was free.
        write_arguments(&mut unsafe { buffer.bytes() }[..self.buffer_size], launch, dimensions);
        let packet = hsa_kernel_dispatch_packet_t {
            setup: dimensions << HSA_KERNEL_DISPATCH_PACKET_SETUP_DIMENSIONS,
            workgroup_size_x: launch.threads[0] as u16,
            workgroup_size_y: launch.threads[1] as u16,
            workgroup_size_z: launch.threads[2] as u16,
            grid_size_x,
            grid_size_y,
            grid_size_z,
            private_segment_size: self.private_size,
            group_segment_size,
            kernel_object: self.descriptor,
            kernarg_address: buffer.address,
            ..Default::default()
        };
        // SAFETY: the caller's promise.
        unsafe { stream.launch(&self.name, packet, buffer) }
    }
}

fn dynamic_stack(requested: usize, lanes: u32) -> Result<u32> {
    let limit = MAX_WAVEFRONT_STACK / lanes.max(1);
    match u32::try_from(requested) {
        Ok(0) => Ok(DEFAULT_STACK_SIZE),
        Ok(size) if size <= limit => Ok(size),
        _ => Err(Error::failed(format_args!(
            "a stack of {requested} bytes was asked for; the limit is {limit} for each thread of a \
             wavefront of {lanes}"
        ))),
    }
}

fn write_arguments(buffer: &mut [u8], launch: &Launch, dimensions: u16) {
    let words = launch.argument_bytes.div_ceil(size_of::<u64>());
    let (explicit, hidden) = buffer.split_at_mut(words * size_of::<u64>());
    for (place, word) in explicit.chunks_exact_mut(size_of::<u64>()).zip(launch.arguments.iter()) {
        place.copy_from_slice(&word.to_le_bytes());
    }
    hidden.fill(0);
    // A kernel that reads no implicit arguments has no room for them.
    let mut put = |offset: usize, bytes: &[u8]| {
        if let Some(place) = hidden.get_mut(offset..offset + bytes.len()) {
            place.copy_from_slice(bytes);
        }
    };
    for axis in 0..3 {
        put(implicit::BLOCK_COUNTS + 4 * axis, &launch.blocks[axis].to_le_bytes());
        put(implicit::GROUP_SIZES + 2 * axis, &(launch.threads[axis] as u16).to_le_bytes());
    }
    put(implicit::GRID_DIMENSIONS, &dimensions.to_le_bytes());
    put(implicit::DYNAMIC_LDS_SIZE, &launch.dynamic_shared_bytes.to_le_bytes());
}
