//! Interop objects: a device's native handles, with a queue on which the program puts its own work.

use std::ffi::CString;

use anyhow::{Context, Result};
use plugin_abi::extension::NativeHandles;
use plugin_abi::{ErrorKind, client};

use super::deferred;
use super::run_ahead::{self, Obstacle};
use crate::base::libomp::target_tasks::TargetTask;
use crate::base::sync::{Mutex, Rank};
use crate::device::open::{Device, Lease};
use crate::memory::direct_access::DirectAccess;

type Callback = Box<dyn FnOnce() + Send>;
pub type Then = Box<dyn FnOnce() -> Result<()> + Send>;

pub struct Interop {
    device: &'static Device,
    pub handles: NativeHandles,
    pub api: CString,
    pub vendor: CString,
    queue: Mutex<client::Queue>,
    callbacks: Mutex<Vec<Callback>>,
    _access: Option<DirectAccess>,
}

impl Interop {
    /// `None` if the device has no foreign runtime.
    pub fn new(device: &'static Device) -> Result<Option<Self>> {
        let _access = run_ahead::pause_for(device, Obstacle::Interop);
        let _bound = Lease::on(device)?;
        let queue = device.driver.create_queue().context("cannot create a queue")?;
        let handles = match queue.native_handles() {
            Err(error) if error.kind() == ErrorKind::UNSUPPORTED => return Ok(None),
            handles => handles?,
        };
        Ok(Some(Self {
            device,
            handles,
            api: CString::new(handles.api.as_str())?,
            vendor: CString::new(handles.vendor.as_str())?,
            queue: Mutex::new(Rank::Leaf, queue),
            callbacks: Mutex::new(Rank::Leaf, Vec::new()),
            _access,
        }))
    }

    pub fn device_number(&self) -> usize {
        self.device.listing.number
    }

    /// Runs `callback` once, at the end of the next [`Self::synchronise`].
    pub fn on_completion(&self, callback: impl FnOnce() + Send + 'static) {
        self.callbacks.lock().push(Box::new(callback));
    }

    /// Waits for the work that the program has queued.
    pub fn synchronise(&self) -> Result<()> {
        // Callbacks added during the wait may belong to work that it does not cover.
        let callbacks = std::mem::take(&mut *self.callbacks.lock());
        let bound = Lease::on(self.device)?;
        let waited = self.queue.lock().wait();
        drop(bound);
        waited.with_context(|| {
            format!("an interop object's work failed on {}", self.device.listing)
        })?;
        callbacks.into_iter().for_each(|callback| callback());
        Ok(())
    }

    /// The body of a target task that lasts until the work that the program has queued by now is done.
    /// `None` if there are callbacks, which need the object and so cannot be left to a task.
    pub fn synchronise_later(&self) -> Result<Option<impl FnOnce(Then) -> Result<()> + use<>>> {
        if !self.callbacks.lock().is_empty() {
            return Ok(None);
        }
        let (device, _bound) = (self.device, Lease::on(self.device)?);
        let event = device.driver.create_event()?;
        self.queue.lock().record(&event)?;
        Ok(Some(move |then: Then| {
            let mut context = Lease::on(device)?;
            context.work.queue.follow_event(&event)?;
            drop(event);
            deferred::finish_routine(
                &mut context,
                TargetTask::take(),
                "an interop object's work",
                then,
            )
        }))
    }

    pub fn destroy(self) -> Result<()> {
        let _bound = Lease::on(self.device)?;
        drop(self);
        Ok(())
    }
}
