//! Finds the libomp that the program uses, and calls it.
//!
//! The runtime is not linked against libomp. Its name differs between distributions (`libomp.so.5`,
//! `libomp.so`), and asking for the wrong one would load a second copy. Instead:
//!
//! 1. [`import!`] declares each function with a pointer, which at first leads to a stub.
//! 2. A binary's registration, or else the first stub that runs, finds libomp and sets every pointer.
//!    From then on a call costs what it would through the loader's own table.
//! 3. A program that has no libomp gets one by its usual names, but only once a stub runs.
//!
//! The loader does not know that we use libomp, so it may run libomp's destructors before ours.
//! [`postpone_destructors`] restores the order.

pub mod dormant;

use std::ffi::{CStr, CString, c_char, c_void};
use std::ops::ControlFlow;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize};

use super::dynamic::{Destructor, replace_destructors};
use super::{for_each_object, with_object_at};
use crate::base::streams;

/// Only libomp defines this. Programs never take its address, so that is not a stub's.
pub(super) const LANDMARK: &CStr = c"__kmpc_get_target_offload";
const USUAL_NAMES: [&CStr; 2] = [c"libomp.so.5", c"libomp.so"];

/// Where libomp has [`LANDMARK`], once every pointer is set.
static ADDRESS: AtomicUsize = AtomicUsize::new(0);

/// One function of libomp's. The linker gathers them all in one section.
#[repr(C)]
pub struct Import {
    pub pointer: AtomicPtr<c_void>,
    pub name: *const c_char,
}

// SAFETY: the name is a constant.
unsafe impl Sync for Import {}

/// Declares functions of libomp's, as an `unsafe extern "C"` block would. One that takes a varying
/// number of arguments is declared as `static NAME = "name";`, and called by [`Import::address`].
macro_rules! import {
    () => {};
    ($visibility:vis static $import:ident = $name:literal; $($rest:tt)*) => {
        $crate::base::loader::libomp::import!(@pointer $visibility $import, $name, std::ptr::null_mut());
        $crate::base::loader::libomp::import!($($rest)*);
    };
    ($(#[$doc:meta])* $visibility:vis safe fn $name:ident $parameters:tt $(-> $result:ty)?; $($rest:tt)*) => {
        $crate::base::loader::libomp::import!(@function [$(#[$doc])* $visibility] $name $parameters $($result)?);
        $crate::base::loader::libomp::import!($($rest)*);
    };
    ($(#[$doc:meta])* $visibility:vis fn $name:ident $parameters:tt $(-> $result:ty)?; $($rest:tt)*) => {
        $crate::base::loader::libomp::import!(@function [$(#[$doc])* $visibility unsafe] $name $parameters $($result)?);
        $crate::base::loader::libomp::import!($($rest)*);
    };
    (@pointer $visibility:vis $import:ident, $name:expr, $at_first:expr) => {
        #[used]
        #[unsafe(link_section = "libomp_imports")]
        $visibility static $import: $crate::base::loader::libomp::Import = $crate::base::loader::libomp::Import {
            pointer: std::sync::atomic::AtomicPtr::new($at_first),
            name: concat!($name, "\0").as_ptr().cast(),
        };
    };
    (@function [$($qualifiers:tt)*] $name:ident ($($parameter:ident: $type:ty),* $(,)?) $($result:ty)?) => {
        #[inline(always)]
        #[allow(clippy::too_many_arguments, reason = "they are libomp's")]
        $($qualifiers)* fn $name($($parameter: $type),*) $(-> $result)? {
            type Function = unsafe extern "C" fn($($type),*) $(-> $result)?;
            unsafe extern "C" fn stub($($parameter: $type),*) $(-> $result)? {
                let function = IMPORT.other_than(stub as _);
                // SAFETY: as below.
                unsafe { std::mem::transmute::<*mut std::ffi::c_void, Function>(function)($($parameter),*) }
            }
            $crate::base::loader::libomp::import!(@pointer IMPORT, stringify!($name), stub as _);
            let function = IMPORT.pointer.load(std::sync::atomic::Ordering::Acquire);
            // SAFETY: the declaration gives the function's type, and says whether any call is safe.
            unsafe { std::mem::transmute::<*mut std::ffi::c_void, Function>(function)($($parameter),*) }
        }
    };
}
pub(crate) use import;

impl Import {
    pub fn address(&self) -> *mut c_void {
        let function = self.pointer.load(Acquire);
        if function.is_null() { self.other_than(function) } else { function }
    }

    /// The function in libomp, for a pointer that was seen to hold `stub`. Takes the loader's lock.
    #[cold]
    #[inline(never)]
    pub extern "C" fn other_than(&self, stub: *mut c_void) -> *mut c_void {
        let (library, function) = (address(), self.pointer.load(Acquire));
        if function == stub {
            let file = super::file_at(library).unwrap_or_default().0;
            // SAFETY: the name ends in a NUL.
            let (file, name) = (file.display(), unsafe { CStr::from_ptr(self.name) });
            fail(&format!("{file} lacks {name:?}\n  help: use the libomp of LLVM 19 or later"));
        }
        function
    }
}

/// Looks for a libomp that is loaded already, unless one is known. That takes the loader's lock.
pub fn is_loaded() -> bool {
    known_address().is_some() || find().is_some_and(|file| open(&file, libc::RTLD_NOLOAD))
}

/// A place in libomp's code, if libomp has been found.
pub fn known_address() -> Option<usize> {
    Some(ADDRESS.load(Acquire)).filter(|&address| address != 0)
}

/// A place in libomp's code. If need be, this loads libomp.
pub fn address() -> usize {
    if !is_loaded() && !USUAL_NAMES.iter().any(|name| open(name, libc::RTLD_GLOBAL)) {
        fail(
            "the program needs LLVM's host OpenMP library, and there is no libomp.so or libomp.so.5\n  \
             help: link it with -fopenmp, or add that library's folder to LD_LIBRARY_PATH",
        );
    }
    ADDRESS.load(Acquire)
}

/// The file of the libomp that the program's own calls reach.
fn find() -> Option<CString> {
    // SAFETY: it only looks the name up.
    let visible = unsafe { libc::dlsym(libc::RTLD_DEFAULT, LANDMARK.as_ptr()) }.addr();
    let mut file = None;
    if visible != 0 {
        with_object_at(visible, |object| file = CString::new(object.path).ok());
        return file;
    }
    forget_error();
    // A library that was opened with `RTLD_LOCAL` keeps its libomp out of our sight.
    for_each_object(&mut |object| {
        file = object.mentions(LANDMARK).then(|| CString::new(object.path).ok()).flatten();
        if file.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    file
}

/// Sets every pointer from this file, which then stays loaded. Threads may race to do so.
fn open(file: &CStr, flags: libc::c_int) -> bool {
    unsafe extern "C" {
        static __start_libomp_imports: [Import; 0];
        static __stop_libomp_imports: [Import; 0];
    }
    // SAFETY: the linker puts these two around the section, which holds only imports. Their names
    // end in a NUL, and the handle is never closed.
    let landmark = unsafe {
        let library = libc::dlopen(file.as_ptr(), flags | libc::RTLD_LAZY | libc::RTLD_NODELETE);
        let look_up = |name| {
            let function = if library.is_null() { library } else { libc::dlsym(library, name) };
            if function.is_null() {
                forget_error();
            }
            Some(function).filter(|function| !function.is_null())
        };
        let Some(landmark) = look_up(LANDMARK.as_ptr()) else { return false };
        let [start, stop] = [&raw const __start_libomp_imports, &raw const __stop_libomp_imports];
        for at in (start as usize..stop as usize).step_by(size_of::<Import>()) {
            let import = &*(at as *const Import);
            look_up(import.name).inspect(|&function| import.pointer.store(function, Release));
        }
        landmark.addr()
    };
    // The destructors of an executable that has libomp built in are mostly its own.
    if ADDRESS.swap(landmark, AcqRel) == 0 && !file.is_empty() && !cfg!(test) {
        postpone_destructors(landmark);
    }
    true
}

/// The program must not find the message of a search that failed.
fn forget_error() {
    // SAFETY: it has no precondition.
    unsafe { libc::dlerror() };
}

fn fail(message: &str) -> ! {
    streams::flush_standard_output();
    streams::print(&format!("offload-rs: error: {message}\n"));
    std::process::abort()
}

static DESTRUCTORS: OnceLock<&[Destructor]> = OnceLock::new();
static SKIPS_DESTRUCTORS: AtomicBool = AtomicBool::new(false);

/// Has libomp's destructors wait until the loader has come both to libomp and to the runtime.
fn postpone_destructors(address: usize) {
    static INSTEAD: Destructor = run_destructors_if_second;
    let _ = DESTRUCTORS.set(replace_destructors(address, &INSTEAD));
}

/// Called at the end of the runtime's own destructor. Unless `may_end`, libomp and its threads are
/// left as they are until the process is gone.
pub fn release(may_end: bool) {
    SKIPS_DESTRUCTORS.store(!may_end, Release);
    run_destructors_if_second();
}

extern "C" fn run_destructors_if_second() {
    static CALLS: AtomicU32 = AtomicU32::new(0);
    if CALLS.fetch_add(1, AcqRel) == 1 && !SKIPS_DESTRUCTORS.load(Acquire) {
        DESTRUCTORS.get().into_iter().copied().flatten().rev().for_each(|destroy| destroy());
    }
}
