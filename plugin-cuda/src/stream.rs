//! Streams and events, and how a thread waits for them.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use cudarc::driver::sys::CUevent_flags::{CU_EVENT_BLOCKING_SYNC, CU_EVENT_DISABLE_TIMING};
use cudarc::driver::sys::CUstream_flags::CU_STREAM_NON_BLOCKING;
use cudarc::driver::sys::{CUevent_st, CUresult, CUstream, CUstream_st};
use plugin_abi::Result;

use crate::driver::{Driver, Handle, output, unless};
use crate::timing::Timings;

/// A wait longer than this sleeps. Waking takes tens of microseconds, which is then a small share.
const SPIN_TIME: Duration = Duration::from_millis(2);
/// After this many short waits in a row, the next is expected to be short too.
const SHORT_STREAK: u32 = 16;

pub struct Stream {
    driver: &'static Driver,
    handle: Handle<CUstream_st>,
    /// Lets a thread sleep whatever the context's flags are.
    alarm: Event,
    short_waits: AtomicU32,
    timings: Mutex<Timings>,
}

impl Stream {
    pub fn new(driver: &'static Driver) -> Result<Self> {
        let alarm = Event::with_flags(
            driver,
            CU_EVENT_BLOCKING_SYNC as u32 | CU_EVENT_DISABLE_TIMING as u32,
        )?;
        // Non-blocking, so that other code's work on the default stream does not hold it up.
        // SAFETY: the output is a pointer.
        let handle = unsafe {
            output(|stream| driver.cuStreamCreate(stream, CU_STREAM_NON_BLOCKING as u32))
        }?;
        let (short_waits, timings) = Default::default();
        Ok(Self { driver, handle: Handle(handle), alarm, short_waits, timings })
    }

    pub fn timings(&self) -> MutexGuard<'_, Timings> {
        self.timings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    pub fn raw(&self) -> CUstream {
        self.handle.0
    }

    /// The driver's own wait is the fastest, but by default it keeps a core busy however long the
    /// work takes. So it is used only while the work has been short.
    pub fn wait(&self) -> Result<()> {
        let start = Instant::now();
        let streak = self.short_waits.load(Relaxed);
        if streak >= SHORT_STREAK || self.spin(start)? {
            // Also after a query has succeeded: only this flushes the output of device `printf`.
            // SAFETY: the stream is live.
            unsafe { self.driver.cuStreamSynchronize(self.raw()) }?;
        } else {
            self.record(&self.alarm)?;
            self.alarm.wait()?;
        }
        let short = start.elapsed() < SPIN_TIME;
        self.short_waits.store(if short { streak.saturating_add(1) } else { 0 }, Relaxed);
        Ok(())
    }

    /// Whether the work finished in time.
    fn spin(&self, start: Instant) -> Result<bool> {
        while !self.is_idle()? {
            if start.elapsed() >= SPIN_TIME {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn is_idle(&self) -> Result<bool> {
        // SAFETY: the stream is live.
        let outcome = unsafe { self.driver.cuStreamQuery(self.raw()) };
        Ok(unless(&[CUresult::CUDA_ERROR_NOT_READY], outcome)?.is_some())
    }

    pub fn record(&self, event: &Event) -> Result<()> {
        // SAFETY: both are live, and of one context.
        Ok(unsafe { self.driver.cuEventRecord(event.handle.0, self.raw()) }?)
    }

    pub fn order_after(&self, event: &Event) -> Result<()> {
        // SAFETY: both are live.
        Ok(unsafe { self.driver.cuStreamWaitEvent(self.raw(), event.handle.0, 0) }?)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // This fails only once the context is lost, and the stream with it.
        // SAFETY: the stream is not used again.
        let _ = unsafe { self.driver.cuStreamDestroy_v2(self.raw()) };
    }
}

pub struct Event {
    driver: &'static Driver,
    handle: Handle<CUevent_st>,
}

impl Event {
    pub fn new(driver: &'static Driver) -> Result<Self> {
        Self::with_flags(driver, CU_EVENT_DISABLE_TIMING as u32)
    }

    /// An event at which the GPU notes its time, which makes it slower to record.
    pub fn timed(driver: &'static Driver) -> Result<Self> {
        Self::with_flags(driver, 0)
    }

    /// `None` until both timed events have happened.
    pub fn nanoseconds_since(&self, other: &Self) -> Result<Option<i64>> {
        let (start, end) = (other.handle.0, self.handle.0);
        // SAFETY: both are live, and the output is a number.
        let outcome = unsafe { output(|time| self.driver.cuEventElapsedTime(time, start, end)) };
        let milliseconds = unless(&[CUresult::CUDA_ERROR_NOT_READY], outcome)?;
        Ok(milliseconds.map(|milliseconds| (f64::from(milliseconds) * 1e6) as i64))
    }

    fn with_flags(driver: &'static Driver, flags: u32) -> Result<Self> {
        // SAFETY: the output is a pointer.
        let handle = unsafe { output(|event| driver.cuEventCreate(event, flags)) }?;
        Ok(Self { driver, handle: Handle(handle) })
    }

    pub fn wait(&self) -> Result<()> {
        // SAFETY: the event is live.
        Ok(unsafe { self.driver.cuEventSynchronize(self.handle.0) }?)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is not used again. A failure means what it does for a stream.
        let _ = unsafe { self.driver.cuEventDestroy_v2(self.handle.0) };
    }
}
