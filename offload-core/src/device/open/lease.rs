//! Lends a thread its context for the length of one call.
//!
//! The context leaves the thread's table meanwhile. A nested call, such as a task that libomp runs at
//! a barrier inside a CPU kernel, therefore gets another.

use std::cell::Cell;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};

use anyhow::{Context, Result};

use super::{Device, MAX_DEVICES, ThreadContext};
use crate::base::sync::{ThreadExit, per_thread};
use crate::base::{report, shutdown};
use crate::code::registry;

/// Where a thread keeps its context for one device between calls.
type Home = Cell<Option<&'static mut ThreadContext>>;

per_thread! {
    static HOMES: [Home; MAX_DEVICES] = const { [const { Cell::new(None) }; MAX_DEVICES] };
}

#[inline(always)]
fn homes() -> &'static [Home; MAX_DEVICES] {
    // SAFETY: the table lasts as long as its thread, and a `Cell` cannot be shared with another.
    HOMES.with(|homes| unsafe { &*std::ptr::from_ref(homes) })
}

pub struct Lease {
    context: ManuallyDrop<&'static mut ThreadContext>,
    home: &'static Home,
}

impl Lease {
    /// The fast path: this thread has used the device, and no library has come or gone since.
    #[inline(always)]
    pub fn resume(number: i64) -> Result<Option<Self>> {
        let Some(home) = homes().get(number as usize) else { return Ok(None) };
        match home.take() {
            Some(context) if context.generation == registry::generation() => {
                if !context.work.queue.is_immediate() {
                    context.previous_binding = bind(context.device)?;
                }
                Ok(Some(Self { context: ManuallyDrop::new(context), home }))
            }
            stale => {
                home.set(stale);
                Ok(None)
            }
        }
    }

    /// Takes a context, and loads on the device any binary that it does not yet have.
    pub fn on(device: &'static Device) -> Result<Self> {
        let mut lease = Self::without_loading(device)?;
        if lease.generation != registry::generation() {
            lease.catch_up()?;
        }
        Ok(lease)
    }

    /// Takes the thread's own context, or else an idle one or a new one. No program is loaded.
    pub fn without_loading(device: &'static Device) -> Result<Self> {
        let previous_binding = if device.facts.immediate { 0 } else { bind(device)? };
        let home = &homes()[device.listing.number];
        let known = home.take().or_else(|| device.idle_contexts.lock().pop());
        let context = match known {
            Some(context) => context,
            None => Box::leak(Box::new(
                ThreadContext::new(device).inspect_err(|_| unbind(device, previous_binding))?,
            )),
        };
        context.previous_binding = previous_binding;
        COLLECT_CONTEXTS.arm();
        Ok(Self { context: ManuallyDrop::new(context), home })
    }
}

impl Deref for Lease {
    type Target = ThreadContext;

    #[inline]
    fn deref(&self) -> &ThreadContext {
        &self.context
    }
}

impl DerefMut for Lease {
    #[inline]
    fn deref_mut(&mut self) -> &mut ThreadContext {
        &mut self.context
    }
}

impl Drop for Lease {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let context = unsafe { ManuallyDrop::take(&mut self.context) };
        if !context.work.queue.is_immediate() {
            unbind(context.device, context.previous_binding);
        }
        if let Some(nested) = self.home.replace(Some(context)) {
            retire(nested);
        }
    }
}

#[inline(never)]
fn bind(device: &Device) -> Result<usize> {
    device.driver.bind_thread().with_context(|| format!("cannot use {}", device.listing))
}

#[inline(never)]
fn unbind(device: &Device, previous: usize) {
    if !device.facts.immediate
        && let Err(error) = device.driver.unbind_thread(previous)
        && !shutdown::is_exiting()
    {
        report::warn(format_args!("cannot leave {}: {error}", device.listing));
    }
}

#[cold]
fn retire(context: &'static mut ThreadContext) {
    context.device.idle_contexts.lock().push(context);
}

static COLLECT_CONTEXTS: ThreadExit = ThreadExit::new(collect_contexts);

extern "C" fn collect_contexts(_: *mut c_void) {
    homes().iter().filter_map(Cell::take).for_each(retire);
}
