//! Starting and stopping, and the handlers of system events.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Mutex, Once};

use crate::status::*;
use crate::{agent, engine};

pub const TICKS_PER_SECOND: u64 = 1_000_000_000;

/// `hsa_amd_event_t`: the type, the agent, and two words of details.
type Event = [u64; 4];
type EventHandler = unsafe extern "C" fn(*const Event, usize) -> u32;

static STARTS: AtomicU32 = AtomicU32::new(0);
static HANDLERS: Mutex<Vec<(EventHandler, usize)>> = Mutex::new(Vec::new());

pub fn enter(name: &str) -> Outcome {
    stand_in::calls::enter(name, GENERIC)?;
    let started = name == "hsa_init" || STARTS.load(SeqCst) > 0;
    require(started, NOT_INITIALIZED, format_args!("{name} without hsa_init"))
}

/// As ROCr does, this ends the process unless a handler accepts the event.
pub fn raise(event: Event) {
    let handlers = HANDLERS.lock().unwrap().clone();
    // SAFETY: the handlers were registered with their data.
    let answers = handlers.iter().map(|&(handler, data)| unsafe { handler(&event, data) });
    if answers.filter(|&status| status == 0).count() == 0 {
        eprintln!("stand-in: no handler accepted the GPU's fault");
        std::process::abort();
    }
}

/// Stores an attribute, with exactly the size of its type.
pub unsafe fn put<T>(place: *mut u8, value: T) {
    // SAFETY: the caller passes room for the attribute.
    unsafe { place.cast::<T>().write_unaligned(value) }
}

pub type Visitor = unsafe extern "C" fn(u64, usize) -> u32;

/// Any status but success ends an iteration, and is its result.
pub unsafe fn visit(
    handles: impl IntoIterator<Item = u64>,
    visitor: Visitor,
    data: usize,
) -> Outcome {
    // SAFETY: the caller passes a callback with its data.
    let mut statuses = handles.into_iter().map(|handle| unsafe { visitor(handle, data) });
    statuses.find(|&status| status != 0).map_or(Ok(()), Err)
}

api! {
    fn hsa_init() {
        static THREADS: Once = Once::new();
        if agent::GPUS.is_empty() {
            return Err(OUT_OF_RESOURCES);
        }
        THREADS.call_once(engine::start);
        STARTS.fetch_add(1, SeqCst);
    }

    fn hsa_shut_down() {
        STARTS.fetch_sub(1, SeqCst);
    }

    fn hsa_system_get_info(attribute: u32, value: *mut u8) {
        match attribute {
            0 | 1 => put(value, 1u16),
            3 => put(value, TICKS_PER_SECOND),
            _ => return Err(misuse(INVALID_ARGUMENT, "this system attribute is not modelled")),
        }
    }

    fn hsa_amd_register_system_event_handler(handler: EventHandler, data: usize) {
        HANDLERS.lock().unwrap().push((handler, data));
    }
}

/// Functions that LLVM's runtimes look up, and refuse to start without, but no test reaches.
macro_rules! unused {
    ($($name:ident)*) => {api! {$(
        fn $name() {
            require(false, GENERIC, concat!(stringify!($name), " is not modelled"))?;
        }
    )*}};
}

unused! { hsa_executable_create hsa_executable_iterate_symbols hsa_memory_copy }
