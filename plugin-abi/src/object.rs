//! A plugin's value, owned by the runtime.

use std::panic::{AssertUnwindSafe, catch_unwind};

use abi_stable::StableAbi;

/// A borrowed plugin value, whose type only the plugin knows.
#[repr(transparent)]
#[derive(StableAbi, Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle(*const ());

// SAFETY: a handle is made only from a `Send + Sync` value.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Handle {
    /// Keeps `value` for the life of the process.
    pub(crate) fn leak<T: Send + Sync>(value: T) -> Self {
        Self(Box::into_raw(Box::new(value)).cast())
    }

    /// # Safety
    /// The handle was made from a `T` that lives for `'a`.
    #[inline]
    pub(crate) unsafe fn get<'a, T>(self) -> &'a T {
        // SAFETY: the caller's promise.
        unsafe { &*self.0.cast() }
    }
}

/// An owned plugin value. The plugin's own code drops it.
#[repr(C)]
#[derive(StableAbi, Debug)]
pub struct Object {
    handle: Handle,
    destroy: unsafe extern "C" fn(Handle),
}

impl Object {
    pub(crate) fn new<T: Send + Sync>(value: T) -> Self {
        unsafe extern "C" fn destroy<T>(handle: Handle) {
            // SAFETY: `Object::drop` passes the box that `new` leaked, once.
            let value = unsafe { Box::from_raw(handle.0.cast::<T>().cast_mut()) };
            // The panic hook has reported any panic, and a drop has nobody else to tell.
            let _ = catch_unwind(AssertUnwindSafe(|| drop(value)));
        }
        Self { handle: Handle::leak(value), destroy: destroy::<T> }
    }

    #[inline]
    pub(crate) fn handle(&self) -> Handle {
        self.handle
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: `destroy` was made for this handle, and plugins are never unloaded.
        unsafe { (self.destroy)(self.handle) }
    }
}
