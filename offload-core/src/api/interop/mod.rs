//! The `interop` construct, in the calls that clang makes and in those of OpenMP 6.0.
//!
//! Each call waits for its dependences, even with `nowait`, because the program may put work on the
//! object's queue as soon as it returns. `use` and `destroy` then wait for the work that is on that
//! queue, or with `nowait` leave that to a target task.

mod properties;

use std::ffi::c_void;

use anyhow::{Result, ensure};

use super::{FAILURE, or_abort};
use crate::base::libomp::{self, Dependence};
use crate::base::source::{Ident, Location};
use crate::base::sync::{AtomicBool, Mutex, Ordering, Rank};
use crate::device::platform;
use crate::openmp::interop::{Interop, Then};

/// What an `omp_interop_t` points at. Null is `omp_interop_none`.
struct Object {
    interop: Interop,
    offers_queue: bool,
    /// The thread for whose `dispatch` constructs the runtime keeps it.
    owner: Option<i32>,
}

/// The objects that have owners. They are reused, and never destroyed.
static IMPLICIT: Mutex<Vec<&'static Object>> = Mutex::new(Rank::Leaf, Vec::new());
static ANY_IMPLICIT: AtomicBool = AtomicBool::new(false);

#[repr(C)]
struct Call {
    version: u32,
    flags: u32,
    thread: i32,
}

impl Call {
    /// For clang's calls.
    fn new(thread: i32, nowait: i32) -> Self {
        Self { version: 0, flags: if nowait != 0 { NOWAIT } else { 0 }, thread }
    }
}

const FOR_DISPATCH: u32 = 0x1;
const NOWAIT: u32 = 0x2;
const TARGETSYNC: i32 = 1;

#[repr(C)]
struct Dependences {
    count: i32,
    unaliased_count: i32,
    list: *mut Dependence,
    unaliased: *mut Dependence,
}

impl Dependences {
    fn new(count: i32, list: *mut Dependence) -> Self {
        Self { count, unaliased_count: 0, list, unaliased: std::ptr::null_mut() }
    }

    /// # Safety
    /// Each list has its count of entries.
    unsafe fn joined(&self) -> Vec<Dependence> {
        let lists = [(self.list, self.count), (self.unaliased, self.unaliased_count)];
        let entries = |(list, count): (*mut Dependence, i32)| {
            // SAFETY: the caller's promise.
            (0..count as isize).map(move |at| unsafe { *list.offset(at) })
        };
        lists.into_iter().flat_map(entries).collect()
    }
}

/// # Safety
/// The arguments are a compiler's.
unsafe fn construct<T>(
    ident: *const Ident,
    call: &Call,
    dependences: Option<&Dependences>,
    action: impl FnOnce() -> Result<T>,
) -> T {
    // SAFETY: the caller's promise.
    or_abort(Some(unsafe { Location::new(ident) }), || {
        ensure!(
            call.version == 0,
            "the program's interop calls have version {}, and this runtime knows only 0\n  \
             help: use a newer offload-rs, or an older compiler",
            call.version
        );
        if let Some(&Dependences { count, unaliased_count, list, unaliased }) = dependences
            && (count > 0 || unaliased_count > 0)
        {
            // SAFETY: the caller's promise.
            unsafe {
                libomp::__kmpc_omp_wait_deps(
                    ident,
                    call.thread,
                    count,
                    list,
                    unaliased_count,
                    unaliased,
                );
            }
        }
        action()
    })
}

/// Gives `omp_interop_none` for the host, and for a device with no foreign runtime.
fn create(device: i64, offers_queue: bool, owner: Option<i32>) -> Result<*const Object> {
    let Some(device) = platform::for_construct(device)?.map(|context| context.device) else {
        return Ok(std::ptr::null());
    };
    let fits = |object: &&Object| {
        (object.owner, object.offers_queue, object.interop.device_number())
            == (owner, offers_queue, device.listing.number)
    };
    if let Some(object) = IMPLICIT.lock().iter().copied().find(fits) {
        return Ok(object);
    }
    let Some(interop) = Interop::new(device)? else { return Ok(std::ptr::null()) };
    let object = Box::into_raw(Box::new(Object { interop, offers_queue, owner }));
    if owner.is_some() {
        // SAFETY: an object with an owner is never freed.
        IMPLICIT.lock().push(unsafe { &*object });
        ANY_IMPLICIT.store(true, Ordering::Relaxed);
    }
    Ok(object)
}

/// Runs `then` when the work on the object's queue is done.
///
/// # Safety
/// The arguments are a compiler's.
unsafe fn synchronise(
    ident: *const Ident,
    object: *const Object,
    call: &Call,
    dependences: Option<&Dependences>,
    then: Then,
) {
    let action = || {
        // SAFETY: the caller's promise. It is not used once `then` may have destroyed it.
        let object = unsafe { &*object };
        let is_deferred = call.flags & NOWAIT != 0 && object.owner.is_none();
        let later = is_deferred.then(|| object.interop.synchronise_later()).transpose()?;
        let Some(wait) = later.flatten() else {
            return object.interop.synchronise().and_then(|()| then());
        };
        // SAFETY: the caller's promise.
        let mut all = dependences.map(|lists| unsafe { lists.joined() }).unwrap_or_default();
        libomp::spawn_target_task(&mut all, move || or_abort(None, || wait(then)));
        Ok(())
    };
    // SAFETY: the caller's promise.
    unsafe { construct(ident, call, dependences, action) }
}

/// A device has one foreign runtime, so preferences change nothing.
#[unsafe(no_mangle)]
unsafe extern "C" fn __tgt_interop_get(
    ident: *const Ident,
    kind: i32,
    device: i64,
    _preference_count: i32,
    _preferences: *const c_void,
    call: &Call,
    dependences: Option<&Dependences>,
) -> *const Object {
    let owner = (call.flags & FOR_DISPATCH != 0).then_some(call.thread);
    // SAFETY: the arguments are a compiler's.
    unsafe { construct(ident, call, dependences, || create(device, kind == TARGETSYNC, owner)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __tgt_interop_use60(
    ident: *const Ident,
    object: Option<&Object>,
    call: &Call,
    dependences: Option<&Dependences>,
) -> i32 {
    // SAFETY: the arguments are a compiler's.
    unsafe {
        let Some(object) = object else {
            return construct(ident, call, dependences, || Ok(FAILURE));
        };
        synchronise(ident, object, call, dependences, Box::new(|| Ok(())));
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __tgt_interop_release(
    ident: *const Ident,
    object: *const Object,
    call: &Call,
    dependences: Option<&Dependences>,
) -> i32 {
    // SAFETY: the arguments are a compiler's, and an object is null or came from `create`.
    unsafe {
        if object.as_ref().is_none_or(|object| object.owner.is_some()) {
            return __tgt_interop_use60(ident, object.as_ref(), call, dependences);
        }
        let address = object.expose_provenance();
        let destroy = move || Box::from_raw(address as *mut Object).interop.destroy();
        synchronise(ident, object, call, dependences, Box::new(destroy));
    }
    0
}

/// clang passes the same type for `target` as for `target, targetsync`, so all objects get a queue.
#[unsafe(no_mangle)]
unsafe extern "C" fn __tgt_interop_init(
    ident: *const Ident,
    thread: i32,
    object: *mut *const Object,
    _kind: i32,
    device: i32,
    count: i32,
    list: *mut Dependence,
) {
    let (call, dependences) = (Call::new(thread, 0), Dependences::new(count, list));
    // SAFETY: the arguments are a compiler's.
    unsafe {
        *object = construct(ident, &call, Some(&dependences), || create(device.into(), true, None));
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __tgt_interop_use(
    ident: *const Ident,
    thread: i32,
    object: *const *const Object,
    _device: i32,
    count: i32,
    list: *mut Dependence,
    nowait: i32,
) {
    let (call, dependences) = (Call::new(thread, nowait), Dependences::new(count, list));
    // SAFETY: the arguments are a compiler's.
    unsafe { __tgt_interop_use60(ident, (*object).as_ref(), &call, Some(&dependences)) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __tgt_interop_destroy(
    ident: *const Ident,
    thread: i32,
    object: *mut *const Object,
    _device: i32,
    count: i32,
    list: *mut Dependence,
    nowait: i32,
) {
    let (call, dependences) = (Call::new(thread, nowait), Dependences::new(count, list));
    // SAFETY: the arguments are a compiler's.
    unsafe {
        __tgt_interop_release(ident, *object, &call, Some(&dependences));
        *object = std::ptr::null();
    }
}

/// Waits for a thread's `dispatch` constructs. A newer libomp calls it at every barrier.
#[unsafe(no_mangle)]
extern "C" fn __tgt_target_sync(_ident: *const Ident, thread: i32) {
    if ANY_IMPLICIT.load(Ordering::Relaxed) {
        or_abort(None, || {
            let mut objects = IMPLICIT.lock().clone();
            objects.retain(|object| object.owner == Some(thread));
            objects.iter().try_for_each(|object| object.interop.synchronise())
        });
    }
}

#[unsafe(no_mangle)]
extern "C" fn ompx_interop_add_completion_callback(
    object: Option<&Object>,
    callback: Option<extern "C" fn(object: usize, data: usize)>,
    data: usize,
) -> i32 {
    let (Some(object), Some(callback)) = (object, callback) else { return properties::OTHER };
    let handle = std::ptr::from_ref(object) as usize;
    object.interop.on_completion(move || callback(handle, data));
    properties::SUCCESS
}
