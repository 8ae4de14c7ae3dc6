//! Finds the program's call into the runtime by unwinding, so that entry points record nothing.

use std::cell::Cell;
use std::ffi::{c_int, c_void};

use plugin_abi::Address;

thread_local! {
    static DELEGATED: Cell<Address> = const { Cell::new(0) };
}

unsafe extern "C" {
    /// The linker puts these at the start of this library, and at the end of its code.
    static __ehdr_start: u8;
    static _etext: u8;

    fn _Unwind_Backtrace(
        visit: unsafe extern "C" fn(frame: *mut c_void, found: &mut Address) -> c_int,
        found: &mut Address,
    ) -> c_int;
    fn _Unwind_GetIP(frame: *mut c_void) -> Address;
}

/// The innermost return address outside this library; zero if there is none.
pub fn caller() -> Address {
    unsafe extern "C" fn visit(frame: *mut c_void, found: &mut Address) -> c_int {
        const CONTINUE: c_int = 0;
        const STOP: c_int = 4;
        // SAFETY: the unwinder passes a live frame.
        let address = unsafe { _Unwind_GetIP(frame) };
        if (&raw const __ehdr_start as Address..&raw const _etext as Address).contains(&address) {
            return CONTINUE;
        }
        *found = address;
        STOP
    }
    let mut found = DELEGATED.get();
    if found == 0 {
        // SAFETY: the walk only reads the stack.
        unsafe { _Unwind_Backtrace(visit, &mut found) };
    }
    found
}

/// Runs deferred work as if `caller` were calling.
pub fn on_behalf_of<T>(caller: Address, work: impl FnOnce() -> T) -> T {
    let previous = DELEGATED.replace(caller);
    let result = work();
    DELEGATED.set(previous);
    result
}
