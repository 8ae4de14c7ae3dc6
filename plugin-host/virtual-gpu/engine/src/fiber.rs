//! A GPU thread as a fiber, and the stacks that fibers run on.

use std::cell::Cell;
use std::ffi::CStr;
use std::ptr;

use corosensei::stack::{Stack, StackPointer};
use corosensei::{Coroutine, CoroutineResult, Yielder};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use crate::interface::{Entry, Request, STACK_SLOT, Thread, thread_pointer_in};
use crate::per_process::PerProcess;

const SLOTS_PER_SLAB: usize = 64;
/// One slot more, to leave room for alignment.
const SLAB_BYTES: usize = (SLOTS_PER_SLAB + 1) * STACK_SLOT;
/// Enough for the largest block. A worker that needed more gives all back to the system.
const KEPT_SLABS: usize = crate::MAX_THREADS_PER_BLOCK as usize / SLOTS_PER_SLAB;
/// The address space that a worker needs to run one block at a time.
pub const BYTES_PER_WORKER: usize = KEPT_SLABS * SLAB_BYTES;

/// Kept between launches, since the first touch of a stack costs more than most threads do.
static IDLE_STACKS: PerProcess<Vec<Stacks>> = PerProcess::new();

thread_local! {
    /// The GPU thread that this operating-system thread is running, or null.
    static RUNNING: Cell<*mut Thread> = const { Cell::new(ptr::null_mut()) };
}

struct Slot(usize);

// SAFETY: the slot is writable memory that one fiber has to itself. In place of a guard page, which
// would take two of the process's 65,530 mappings for each thread, the image checks its own frames.
unsafe impl Stack for Slot {
    fn base(&self) -> StackPointer {
        StackPointer::new(thread_pointer_in(self.0)).expect("a mapped address")
    }

    fn limit(&self) -> StackPointer {
        StackPointer::new(self.0).expect("a mapped address")
    }
}

/// One worker's stacks. The last one freed is used first, so threads that never wait share one.
#[derive(Default)]
pub struct Stacks {
    slabs: Vec<usize>,
    free: Vec<Slot>,
}

impl Stacks {
    pub fn borrow() -> Self {
        IDLE_STACKS.lock().pop().unwrap_or_default()
    }

    /// No fiber may be left on them.
    pub fn give_back(self) {
        if self.slabs.len() <= KEPT_SLABS {
            IDLE_STACKS.lock().push(self);
        }
    }

    #[cold]
    fn grow(&mut self) -> Result<Slot, String> {
        let (protection, flags) =
            (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: a new mapping, which replaces none.
        let slab = unsafe { mm::mmap_anonymous(ptr::null_mut(), SLAB_BYTES, protection, flags) }
            .map_err(|error| {
                format!(
                    "there is no room for its threads' stacks: {error}\n  \
                     help: each thread takes {} MiB of address space; raise `ulimit -v`, or use smaller teams",
                    STACK_SLOT >> 20
                )
            })?;
        // SAFETY: it is only advice. A huge page would hold just one stack.
        let _ = unsafe { mm::madvise(slab, SLAB_BYTES, Advice::LinuxNoHugepage) };
        self.slabs.push(slab as usize);
        let first = (slab as usize).next_multiple_of(STACK_SLOT);
        self.free.extend((1..SLOTS_PER_SLAB).map(|index| Slot(first + index * STACK_SLOT)));
        Ok(Slot(first))
    }
}

impl Drop for Stacks {
    fn drop(&mut self) {
        for &slab in &self.slabs {
            // SAFETY: the mapping is ours, and its fibers will never run again.
            let _ = unsafe { mm::munmap(slab as *mut _, SLAB_BYTES) };
        }
    }
}

/// Empty before its thread starts and after it ends.
#[derive(Default)]
pub struct Fiber(Option<Coroutine<(), (), (), Slot>>);

impl Fiber {
    /// Runs the thread until its next request, and gives `None` if it ended instead.
    ///
    /// # Safety
    /// `thread` and `arguments` stay valid until the thread ends or the fiber is dropped, no
    /// reference to the thread or its block is alive, and `entry` takes these arguments.
    #[inline]
    pub unsafe fn resume(
        &mut self,
        thread: *mut Thread,
        (entry, arguments): (Entry, *const u64),
        stacks: &mut Stacks,
    ) -> Result<Option<Request>, String> {
        let coroutine = match &mut self.0 {
            Some(coroutine) => coroutine,
            None => {
                let slot = stacks.free.pop().map_or_else(|| stacks.grow(), Ok)?;
                // SAFETY: the place lies in the slot, above the stack.
                unsafe { *(thread_pointer_in(slot.0) as *mut *mut Thread) = thread };
                // SAFETY: the caller's promise.
                self.0.insert(Coroutine::with_stack(slot, move |yielder, ()| unsafe {
                    (*thread).yielder = ptr::from_ref(yielder).cast();
                    entry(arguments);
                }))
            }
        };
        RUNNING.set(thread);
        let result = coroutine.resume(());
        RUNNING.set(ptr::null_mut());
        if let CoroutineResult::Yield(()) = result {
            // SAFETY: the caller's promise.
            let request = unsafe { (*thread).request };
            if request != Request::Exit {
                return Ok(Some(request));
            }
            // SAFETY: its stack holds only device code's frames, which have no destructors to run.
            unsafe { coroutine.force_reset() };
        }
        stacks.free.extend(self.0.take().map(Coroutine::into_stack));
        Ok(None)
    }
}

impl Drop for Fiber {
    fn drop(&mut self) {
        if let Some(coroutine) = &mut self.0 {
            // SAFETY: its stack holds only device code's frames, which have no destructors to run.
            unsafe { coroutine.force_reset() };
        }
    }
}

/// # Safety
/// It is called on `thread`'s own fiber.
pub unsafe extern "C" fn suspend(thread: *mut Thread) {
    // SAFETY: the fiber stored its yielder when it started.
    unsafe { (*(*thread).yielder.cast::<Yielder<(), ()>>()).suspend(()) }
    crate::processor::return_by_jump();
}

pub fn is_running() -> bool {
    !RUNNING.get().is_null()
}

/// Leaves the running GPU thread for good. The engine copies the message at once.
///
/// # Safety
/// [`is_running`] is true.
pub unsafe fn fail(message: &CStr) {
    let thread = RUNNING.get();
    // SAFETY: the caller's promise.
    unsafe {
        ((*thread).request, (*thread).subject) = (Request::Fail, message.as_ptr() as u64);
        suspend(thread);
    }
}
