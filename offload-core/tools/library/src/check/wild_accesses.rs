//! Explains an access to memory that the kernel, or the host, cannot use at all: a null or
//! uninitialized pointer, host memory in a kernel, device memory on the host, or a buffer that is
//! freed or on another device. The program cannot go on after any of them.

use offload_formats::findings::Kind;
use plugin_abi::Address;
use plugin_abi::strict::{Access, Action};

use super::accesses::{out_of_bounds, verb};
use super::advice::{deep_copy, pointee_clause};
use super::buffer::{Buffer, Role};
use super::buffers::is_in_device_range;
use super::construct::{Construct, this_thread};
use super::contents::{Bytes, is_poison};
use super::log::FindingBuilder;
use super::{Checker, host};
use crate::runtime;

const NULL_PAGES: usize = 64 << 10;
/// An access is taken to go through a pointer if it lies at most this far before or after it.
const REACH_BEFORE: usize = 4096;
const REACH_AFTER: usize = 4 << 30;
/// How much of each buffer is searched for the host pointer that a kernel followed.
const SEARCHED_BYTES: usize = 64 << 20;

impl Checker {
    pub(super) fn wild_access(&self, device: usize, access: &Access) -> FindingBuilder {
        let (address, construct) =
            (access.bytes.start, self.constructs.get(&this_thread()).map(Box::as_ref));
        let what_happened = format!("a kernel {}", verb(access).0);
        let invalid = |what| {
            FindingBuilder::new(Kind::InvalidAddress, device, format!("{what_happened} {what}"))
        };
        let is_fortran = construct.is_some_and(Construct::is_fortran);
        let member =
            |map_type| pointee_clause(map_type, if is_fortran { "s%p" } else { "s.p" }, is_fortran);
        if address < NULL_PAGES {
            return invalid("through a null pointer")
                .help(format!("a pointer in a struct or a `declare target` variable needs its data mapped, as in {}", member("tofrom")));
        }
        if is_poison(address) {
            return FindingBuilder::new(
                Kind::Uninitialized,
                device,
                format!("{what_happened} through a pointer that was never copied in or written"),
            )
            .help(format!("map the data that it points to, as in {}", member("to")));
        }
        // An index far out of range may land beside another buffer.
        let used = construct
            .into_iter()
            .flat_map(|construct| &construct.used)
            .filter_map(|key| self.buffers.get(key));
        let own = used
            .filter(|buffer| buffer.role != Role::Variable)
            .min_by_key(|buffer| buffer.distance(address));
        let nearest = self.buffers.nearest(device, address).map(|(_, buffer)| buffer);
        let hit = nearest.filter(|buffer| buffer.distance(address) < REACH_BEFORE);
        let own = own.filter(|buffer| buffer.distance(address) < REACH_AFTER);
        if let Some(buffer) = hit.or(own).or(nearest).filter(|_| access.action != Action::Execute) {
            return misuse(buffer, device, &what_happened, &access.bytes.range());
        }
        if let Some(buffer) =
            self.buffers.variable_at(address).filter(|buffer| buffer.device != device)
        {
            return misuse(buffer, device, &what_happened, &access.bytes.range());
        }
        if access.action == Action::Execute {
            return FindingBuilder::new(Kind::HostMemory, device, "a kernel calls a function through a host pointer".into())
                .help("declare the function with `declare target indirect`, or take its address on the device")
                .help("for a virtual call, construct the object on the device");
        }
        if !host::is_readable(address) {
            return invalid("an address that is neither the device's nor the host's")
                .note(format!("the address is {address:#x}"));
        }
        self.host_memory(device, &what_happened, address, construct)
    }

    /// Explains a kernel's access to host memory by the nearest host pointer that the kernel could
    /// have had: one of its arguments, or a word in one of its buffers.
    fn host_memory(
        &self,
        device: usize,
        what_happened: &str,
        address: Address,
        construct: Option<&Construct>,
    ) -> FindingBuilder {
        let distance = |pointer: Address| match address.checked_sub(pointer) {
            Some(after) => (after < REACH_AFTER).then_some(after),
            None => (pointer - address < REACH_BEFORE).then(|| REACH_BEFORE + pointer - address),
        };
        let values = construct.into_iter().flat_map(|construct| &construct.untranslated);
        let passed = values
            .filter_map(|value| Some((distance(value.value)?, value)))
            .min_by_key(|found| found.0);
        let used = construct
            .into_iter()
            .flat_map(|construct| &construct.used)
            .filter_map(|key| self.buffers.get(key));
        let variables = self.buffers.variables(device).map(|key| &self.buffers[&key]);
        let stored = used.chain(variables).filter_map(|buffer| {
            let start = buffer.span.start.next_multiple_of(8);
            let bytes =
                buffer.read(&(start..buffer.span.end().clamp(start, start + SEARCHED_BYTES)))?;
            let words =
                bytes.as_chunks().0.iter().map(|&word| Address::from_le_bytes(word)).enumerate();
            let (near, index) =
                words.filter_map(|(index, word)| Some((distance(word)?, index))).min()?;
            Some((near, buffer, start - buffer.span.start + 8 * index))
        });
        let stored = stored.min_by_key(|found| found.0);
        let is_fortran = construct.is_some_and(Construct::is_fortran);
        let message = |through: &str| format!("{what_happened} host memory{through}");

        if let Some((_, buffer, offset)) =
            stored.filter(|stored| passed.is_none_or(|passed| stored.0 < passed.0))
        {
            let name = buffer.item().split('[').next().unwrap_or_default();
            if buffer.span.size == size_of::<Address>() && buffer.role == Role::Variable {
                return FindingBuilder::about(
                    Kind::HostMemory,
                    buffer,
                    message(&format!(" through {buffer}")),
                )
                .help(format!(
                    "map what it points to: add {} on the kernel",
                    pointee_clause("tofrom", name, is_fortran)
                ));
            }
            return FindingBuilder::about(Kind::HostMemory, buffer, message(&format!(" through a pointer inside {buffer}")))
                .note(format!("the pointer is at byte {offset}; mapping copies a pointer, but not what it points to"))
                .help(deep_copy(buffer));
        }
        let name = passed.and_then(|(_, value)| runtime::text_of(value.name));
        let through = name.as_ref().map(|name| format!(" through `{name}`")).unwrap_or_default();
        let mut finding = FindingBuilder::new(Kind::HostMemory, device, message(&through));
        let pointer =
            name.as_deref().map_or("POINTER", |name| name.split('[').next().unwrap_or(name));
        let map = pointee_clause("tofrom", pointer, is_fortran);
        finding = match passed {
            Some((_, value)) if value.is_literal => finding
                .note("it is passed as it is, as `is_device_ptr` and `firstprivate` ask, but holds a host address")
                .help(format!("use {map} instead, or get a device address from `use_device_ptr` or `omp_target_alloc`")),
            Some(_) => finding
                .note("a pointer is translated only if it points into something that is mapped")
                .help(format!("map what it points to: add {map} on the kernel")),
            None => finding.help(format!("map the data: add {map} on the kernel")),
        };
        finding.0.variable = name;
        finding
    }

    /// Ends the program if a segmentation fault on the host lies in device memory, and otherwise
    /// returns. `code` is the instruction that faulted.
    pub(super) fn host_access(&mut self, address: Address, writes: bool, code: Address) {
        let buffer = if is_in_device_range(address) {
            self.buffers.nearest(0, address).map(|(_, buffer)| buffer)
        } else {
            self.buffers.variable_at(address)
        };
        let Some(buffer) = buffer else { return };
        let (what_happened, label) = if writes {
            ("the host writes", "written here")
        } else {
            ("the host reads", "read here")
        };
        let site = host::access_site(code);
        let finding =
            host_misuse(buffer, what_happened, &(address..address + 1)).access(&site, label);
        self.log.stop(finding);
    }
}

/// Why `device` cannot use these bytes, which are in or near the buffer.
pub fn misuse(
    buffer: &Buffer,
    device: usize,
    what_happened: &str,
    bytes: &Bytes,
) -> FindingBuilder {
    if buffer.freed_at.is_some() {
        use_after_free(buffer, what_happened)
    } else if !buffer.is_usable_on(device) {
        let message = format!(
            "{what_happened} {buffer}, which is on device {}, from device {device}",
            buffer.device
        );
        let mut finding = FindingBuilder::about(Kind::WrongDevice, buffer, message).help(format!(
            "use `device({})` here, or copy it across with `omp_target_memcpy`",
            buffer.device
        ));
        finding.0.device = device;
        finding
    } else {
        out_of_bounds(buffer, what_happened, bytes)
    }
}

/// Why the host cannot use these bytes, which are in or near the buffer.
pub fn host_misuse(buffer: &Buffer, what_happened: &str, bytes: &Bytes) -> FindingBuilder {
    if buffer.freed_at.is_some() {
        return use_after_free(buffer, what_happened);
    }
    let help = match buffer.role {
        Role::Shared => return out_of_bounds(buffer, what_happened, bytes),
        Role::Allocation => {
            "copy it with `omp_target_memcpy`, or use it in a kernel with `is_device_ptr`".into()
        }
        _ => format!(
            "a pointer from `use_device_ptr` is for kernels; the host uses the original, after `target update from({})`",
            buffer.item()
        ),
    };
    FindingBuilder::about(
        Kind::DeviceMemory,
        buffer,
        format!("{what_happened} device memory: {buffer} on device {}", buffer.device),
    )
    .help(help)
}

fn use_after_free(buffer: &Buffer, what_happened: &str) -> FindingBuilder {
    let (ended, help) = match buffer.is_allocation() {
        true => ("freed", "call `omp_target_free` after its last use".into()),
        false => (
            "unmapped",
            format!(
                "keep it mapped until its last use, as with `target data map(tofrom: {})`",
                buffer.item()
            ),
        ),
    };
    FindingBuilder::about(
        Kind::UseAfterFree,
        buffer,
        format!("{what_happened} {buffer} after it was {ended}"),
    )
    .help(help)
}
