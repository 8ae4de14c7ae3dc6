//! A launch that the tools may examine and run. The trait describes each method.

use std::ffi::CString;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use offload_formats::launch::{Argument, Description, Image, Launch, Memory, Outcome};
use offload_formats::observer::{ROption, RSlice, RSliceMut, RStr, RVec};
use plugin_abi::Address;

use super::{live_memory, translate};
use crate::base::address::HostAddress;
use crate::base::item::{Item, MapType};
use crate::base::memory::{DeviceMemory, HostMemory};
use crate::base::span::Span;
use crate::device::open::{Kernel, Program, ThreadContext};
use crate::openmp::construct::{self, Region};

pub struct Lent<'a> {
    pub context: &'a mut ThreadContext,
    pub kernel: &'a Kernel,
    pub region: &'a Region,
    /// The kernel's own, and then those that it is linked to.
    pub programs: Vec<Arc<Program>>,
    /// The result of the last run. The tools get only its message.
    pub ran: Option<Result<()>>,
}

impl Launch for Lent<'_> {
    fn describe(&self) -> Description {
        let Self { context, kernel, region, .. } = self;
        let (list, listing) = (&context.list, context.device.listing);
        let argument = |item: &Item| Argument {
            value: item.device_base.0,
            name: item.name.expression().map(Into::into).into(),
            is_unmatched: item.is(MapType::LOOKUP) && !item.is_mapped(),
        };
        Description {
            kernel: (*kernel.name).into(),
            location: list.location.place().map(|place| place.to_string().into()).into(),
            device_number: listing.number,
            device_name: listing.identity.name.clone(),
            architecture: listing.identity.architecture.clone(),
            device_title: listing.to_string().into(),
            image_count: self.programs.len(),
            convention: translate::stored_convention(region.convention),
            arguments: list
                .items
                .iter()
                .filter(|it| it.is(MapType::PARAMETER))
                .map(argument)
                .collect(),
            asked: translate::geometry(region.sizes),
            trips: region.trips,
            execution: translate::execution(context, kernel, region),
        }
    }

    fn image(&self, image: usize) -> Outcome<Image> {
        let program = &self.programs[image];
        Outcome::of(|| {
            let bytes = program.linked_image(self.context.device)?;
            Ok(Image {
                bytes: bytes.context("its library has been closed")?.into(),
                entries: program.contents()?.globals.iter().map(translate::lent_entry).collect(),
            })
        })
    }

    fn find_symbol(&self, image: usize, name: RStr) -> Outcome<ROption<Address>> {
        Outcome::of(|| {
            let global = self.programs[image].global(&CString::new(name.as_str())?)?;
            Ok(global.map(|global| global.address).into())
        })
    }

    fn live_memory(&mut self) -> Outcome<RVec<Memory>> {
        Outcome::of(|| Ok(live_memory::list(self.context, &self.programs[0])?.into()))
    }

    unsafe fn read(
        &mut self,
        address: Address,
        on_host: bool,
        mut to: RSliceMut<u8>,
    ) -> Outcome<()> {
        // SAFETY: the caller vouches for the memory.
        Outcome::of(|| unsafe {
            if !on_host {
                return self.context.work.queue.read(DeviceMemory::at(address, to.len()), &mut to);
            }
            HostMemory::new(Span::new(HostAddress(address), to.len())).read(&mut to);
            Ok(())
        })
    }

    unsafe fn write(&mut self, address: Address, from: RSlice<u8>) -> Outcome<()> {
        // SAFETY: the caller vouches for the memory.
        let memory = unsafe { DeviceMemory::at(address, from.len()) };
        Outcome::of(|| self.context.work.queue.write(memory, &from))
    }

    fn set_arguments(&mut self, values: RSlice<Address>) {
        self.context.list.pass_literals(values.iter().copied());
    }

    fn run(&mut self) -> Outcome<()> {
        let ran = self.ran.insert(construct::execute(self.context, self.kernel, self.region));
        Outcome::of(|| ran.as_ref().copied().map_err(|error| anyhow!("{error:#}")))
    }
}
