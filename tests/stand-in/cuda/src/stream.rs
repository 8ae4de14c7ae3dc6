//! Streams and events. There is no default stream: using it would stall other libraries.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};

use stand_in::is_held;
use stand_in::queue::{Mark, Queue};

use crate::context::{self, Context};
use crate::handles::{Handle, Handles};
use crate::status::*;

pub struct Stream {
    pub context: Arc<Context>,
    queue: Arc<Queue>,
    /// The first query after new work finds it unfinished. The next one runs it.
    queried: AtomicBool,
}

struct Event {
    context: Arc<Context>,
    mark: Mutex<Option<Mark>>,
    is_timed: bool,
    /// Set when the stream reaches the latest recording.
    time: Mutex<Option<Arc<OnceLock<u64>>>>,
}

const DISABLE_TIMING: u32 = 2;

static STREAMS: Handles<Stream> = Handles::new();
static EVENTS: Handles<Event> = Handles::new();

impl Stream {
    /// A stream of the current context.
    pub fn current(handle: Handle) -> Outcome<Arc<Self>> {
        let (context, stream) = (context::current()?, STREAMS.get(handle)?);
        context.require_same(&stream.context, "stream").map(|()| stream)
    }

    /// Work that follows a fault is dropped.
    pub fn push(&self, work: impl FnOnce() + Send + 'static) {
        let context = Arc::clone(&self.context);
        self.queried.store(false, SeqCst);
        self.queue.push(move || context.check_health().map_or((), |()| work()));
    }

    pub fn finish(&self) -> Outcome {
        self.queue.mark().finish();
        self.context.check_health()
    }
}

/// Finishes the work on every stream of a context, whoever queued it.
pub fn finish_all(context: &Context, what: &str) -> Outcome {
    context.running.hold_up(what);
    let streams = STREAMS.all().into_iter();
    streams.filter(|stream| std::ptr::eq(&*stream.context, context)).try_for_each(|it| it.finish())
}

impl Event {
    fn mark(&self) -> Option<Mark> {
        self.mark.lock().unwrap().clone()
    }

    /// Runs no work.
    fn time(&self) -> Outcome<u64> {
        let time = self.time.lock().unwrap().clone();
        let time =
            time.ok_or_else(|| misuse(INVALID_HANDLE, "the event is untimed or unrecorded"))?;
        time.get().copied().ok_or(NOT_READY)
    }
}

api! {
    fn cuStreamCreate(stream: *mut Handle, flags: u32) {
        let context = context::current()?;
        require(flags <= 1, INVALID_VALUE, "unknown stream flags")?;
        *stream = STREAMS.insert(Stream { context, queue: Arc::default(), queried: false.into() });
    }

    #[needs(started)]
    #[also(cuStreamDestroy)]
    fn cuStreamDestroy_v2(stream: Handle) {
        STREAMS.remove(stream)?.finish()?;
    }

    #[needs(started)]
    fn cuStreamSynchronize(stream: Handle) {
        STREAMS.get(stream)?.finish()?;
    }

    #[needs(started)]
    fn cuStreamQuery(stream: Handle) {
        let stream = STREAMS.get(stream)?;
        if !stream.queue.mark().is_finished() && (is_held() || !stream.queried.swap(true, SeqCst)) {
            return Err(NOT_READY);
        }
        stream.finish()?;
    }

    #[needs(started)]
    fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32) {
        require(flags == 0, INVALID_VALUE, "these flags are for graph capture")?;
        let mark = EVENTS.get(event)?.mark();
        STREAMS.get(stream)?.push(move || mark.iter().for_each(Mark::finish));
    }

    fn cuEventCreate(event: *mut Handle, flags: u32) {
        let context = context::current()?;
        require(flags <= 3, INVALID_VALUE, "unknown event flags")?;
        let is_timed = flags & DISABLE_TIMING == 0;
        *event = EVENTS.insert(Event { context, mark: Mutex::default(), is_timed, time: Mutex::default() });
    }

    #[needs(started)]
    #[also(cuEventDestroy)]
    fn cuEventDestroy_v2(event: Handle) {
        EVENTS.remove(event)?;
    }

    #[needs(started)]
    fn cuEventRecord(event: Handle, stream: Handle) {
        let (event, stream) = (EVENTS.get(event)?, STREAMS.get(stream)?);
        stream.context.require_same(&event.context, "event")?;
        stream.context.check_health()?;
        if event.is_timed {
            let time = event.time.lock().unwrap().insert(Arc::default()).clone();
            stream.push(move || _ = time.set(stand_in::clock()));
        }
        *event.mark.lock().unwrap() = Some(stream.queue.mark());
    }

    #[needs(started)]
    fn cuEventElapsedTime(milliseconds: *mut f32, start: Handle, end: Handle) {
        let (start, end) = (EVENTS.get(start)?, EVENTS.get(end)?);
        start.context.require_same(&end.context, "event")?;
        start.context.check_health()?;
        let (start, end) = (start.time()?, end.time()?);
        *milliseconds = (end.wrapping_sub(start) as i64 as f64 / 1e6) as f32;
    }

    #[needs(started)]
    fn cuEventSynchronize(event: Handle) {
        let event = EVENTS.get(event)?;
        event.mark().iter().for_each(Mark::finish);
        event.context.check_health()?;
    }
}
