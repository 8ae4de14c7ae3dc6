//! Sets up a recorded launch for `offload replay`, in a process that has done nothing else with the
//! runtime. `offload_formats::request` describes each step.

use std::ffi::CString;

use anyhow::{Context, Result};
use offload_formats::launch::{Image, LaunchBox, TD_Opaque};
use offload_formats::observer;
use offload_formats::request::{Displaced, Prepared, Replay};
use plugin_abi::Address;

use super::lent::Lent;
use super::placement::{self, Reservation};
use super::translate;
use crate::base::span::Span;
use crate::base::sync::{Mutex, Rank};
use crate::code::image::Contents;
use crate::code::registry;
use crate::device::open::{KernelId, Lease};
use crate::device::platform;

/// Any number serves, since there is one kernel.
const KERNEL_ID: Address = 1;

static RESERVED: Mutex<Vec<Reservation>> = Mutex::new(Rank::Leaf, Vec::new());

pub fn reserve(spans: &[observer::Span], for_gpu: bool) -> bool {
    let reserved = placement::reserve(spans.iter().map(|it| Span::new(it.start, it.size)), for_gpu);
    let is_held = reserved.iter().all(|reservation| reservation.is_held);
    *RESERVED.lock() = reserved;
    is_held
}

pub fn register(image: Image, kernel: Option<&str>) -> Result<()> {
    let globals = image.entries.iter().map(translate::entry).collect::<Result<_>>()?;
    let mut contents = Contents { globals, ..Contents::default() };
    if let Some(kernel) = kernel {
        contents.kernels.insert(KERNEL_ID, CString::new(kernel)?);
    }
    registry::register_image(image.bytes.into(), contents);
    Ok(())
}

pub fn prepare(replay: &Replay) -> Result<Prepared> {
    let device = platform::numbered().nth(replay.device).context("there is no such device")?;
    // The process ends with its one replay, so the context and the region are never given back.
    let context = &mut **Box::leak(Box::new(Lease::on(device.open()?)?));
    let mut displaced = Vec::new();
    let reserved = std::mem::take(&mut *RESERVED.lock());
    for reservation in reserved {
        let recorded =
            observer::Span { start: reservation.span.start, size: reservation.span.size() };
        let address = reservation.allocate(context.device)?;
        if address != recorded.start {
            displaced.push(Displaced { recorded, address });
        }
    }
    // SAFETY: a replay never unregisters its image.
    let id = &*Box::leak(Box::new(unsafe { KernelId::new(KERNEL_ID) }));
    let kernel = context.kernel(id)?;
    let region =
        Box::leak(Box::new(translate::prepare_region(context, kernel, id.clone(), replay)?));
    let mut programs = context.device.programs();
    // The kernel's own image was registered last.
    programs.rotate_right(1);
    let lent = Lent { context, kernel, region, programs, ran: None };
    Ok(Prepared { launch: LaunchBox::from_value(lent, TD_Opaque), displaced: displaced.into() })
}
