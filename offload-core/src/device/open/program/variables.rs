//! A program's `declare target` variables and functions, which are mapped when it is installed.

use std::ffi::CString;

use anyhow::{Result, ensure};
use plugin_abi::Address;

use super::{Loaded, Program, State, gpu_context};
use crate::base::address::HostAddress;
use crate::base::memory::{DeviceMemory, HostMemory};
use crate::base::sort;
use crate::base::source::Name;
use crate::base::span::Span;
use crate::base::summary::Lifetime;
use crate::code::image::{self, Entry, EntryKind};
use crate::device::open::Device;
use crate::device::open::ThreadContext;
use crate::device::rpc;
use crate::memory::transfer::DeviceSide;
use crate::observe::{self, Event};

impl Program {
    /// Maps the variables and indirect functions, and then starts the image's own runtime.
    pub(super) fn initialise(
        &self,
        loaded: &Loaded,
        statics: &[(CString, Address)],
        state: &mut State,
        device: &Device,
        context: &mut ThreadContext,
    ) -> Result<()> {
        let (mut indirect, mut variables) = (Vec::new(), Vec::new());
        for (name, host) in statics {
            variables.extend(
                DeviceMemory::variable(&loaded.module, name)?
                    .map(|global| (&**name, *host, global)),
            );
        }
        for entry in &self.binary.contents()?.globals {
            // The optimiser drops a variable that no kernel uses, and there is then nothing to map.
            let Some(global) = DeviceMemory::variable(&loaded.module, &entry.name)? else {
                continue;
            };
            let (size, memory) = match entry.kind {
                EntryKind::Variable => {
                    ensure!(
                        global.size() >= entry.size,
                        "`{}` has {} bytes on the host but {} on the device",
                        entry.name.to_string_lossy(),
                        entry.size,
                        global.size()
                    );
                    self.share_host_variable(entry, global, context)?;
                    variables.push((&entry.name, entry.address, global));
                    (entry.size, global)
                }
                EntryKind::Indirect => {
                    let function = context.work.queue.read_pointer(global)?;
                    indirect.push([entry.address, function.0]);
                    // SAFETY: the function's code has a first byte, and is never a copy's target.
                    (1, unsafe { DeviceMemory::at(function.0, 1) })
                }
                // An object may point at any of its slots.
                EntryKind::VirtualTable => {
                    let table = context.work.queue.read_pointer(global)?.0;
                    let slots = (0..entry.size).step_by(size_of::<Address>());
                    indirect.extend(slots.map(|offset| [entry.address + offset, table + offset]));
                    continue;
                }
            };
            // SAFETY: this program keeps its binary's entries until it has ended the mapping.
            let name = unsafe { Name::new(entry.name.as_ptr()) };
            let host = Span::new(HostAddress(entry.address), size);
            // Two libraries may both define an inline variable. The first keeps it, as on the host.
            if context.data.install(host, memory, Lifetime::Declared, name).is_ok() {
                state.mapped_globals.push(host.start);
                if entry.kind == EntryKind::Variable {
                    observe::note(device.listing.number, || Event::Declared {
                        host: host.plain(),
                        device: memory.start.0,
                        name,
                    });
                }
            }
        }
        match &loaded.gpu {
            Some(image) => rpc::serving(state.server.clone().as_deref(), || {
                image.start(&mut gpu_context(loaded, state, device, context), indirect)
            })?,
            None => {
                sort::by_numbers(&mut indirect, |&pair| pair);
                image::indirect::add(device.listing.number, &indirect);
                state.indirect = indirect;
            }
        }
        let image = || self.image(device).ok().flatten().unwrap_or_default();
        device.duplicates.add(self.id(), &variables, image, &mut context.work.queue)
    }

    /// With unified memory the device reaches a variable through a pointer to the host's.
    fn share_host_variable(
        &self,
        entry: &Entry,
        pointer: DeviceMemory,
        context: &mut ThreadContext,
    ) -> Result<()> {
        if !context.data.rules.unified || !entry.name.to_bytes().ends_with(b"_decl_tgt_ref_ptr") {
            return Ok(());
        }
        let copy = |_: &_| {
            // SAFETY: the entry describes a variable of the binary, which is open.
            let host =
                unsafe { HostMemory::new(Span::new(HostAddress(entry.address), entry.size)) };
            context.work.queue.upload(DeviceSide::lone(pointer), host)?;
            context.work.queue.finish()
        };
        self.binary.while_open(copy).unwrap_or(Ok(()))
    }
}
