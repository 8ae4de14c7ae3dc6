//! `hsa_status_t` values and their texts.

use std::ffi::c_char;
use std::fmt::Display;

pub type Outcome<T = ()> = Result<T, u32>;

macro_rules! statuses {
    ($($name:ident = $code:literal;)*) => {
        $(pub const $name: u32 = $code;)*
        const TEXTS: &[(u32, &str)] =
            &[$(($name, concat!("HSA_STATUS_ERROR_", stringify!($name), ": It failed.\0"))),*];
    };
}

statuses! {
    GENERIC = 0x1000;
    INVALID_ARGUMENT = 0x1001;
    INVALID_ALLOCATION = 0x1003;
    INVALID_AGENT = 0x1004;
    INVALID_QUEUE = 0x1007;
    OUT_OF_RESOURCES = 0x1008;
    NOT_INITIALIZED = 0x100b;
    INCOMPATIBLE_ARGUMENTS = 0x100d;
    INVALID_CODE_OBJECT = 0x1010;
    INVALID_EXECUTABLE = 0x1011;
    INVALID_SYMBOL_NAME = 0x1013;
    EXCEPTION = 0x1016;
    INVALID_MEMORY_POOL = 40;
}

/// Reports a misuse, and returns the status that ROCr gives for it.
pub fn misuse(status: u32, cause: impl Display) -> u32 {
    stand_in::log::misuse(cause);
    status
}

pub fn require(condition: bool, status: u32, cause: impl Display) -> Outcome {
    condition.then_some(()).ok_or_else(|| misuse(status, cause))
}

/// Ends the process over what ROCr would not notice.
pub fn insist(condition: bool, cause: impl Display) {
    if !condition {
        stand_in::log::fatal(cause);
    }
}

api! {
    fn hsa_status_string(status: u32, text: *mut *const c_char) {
        let (_, known) = TEXTS.iter().find(|entry| entry.0 == status).ok_or(INVALID_ARGUMENT)?;
        *text = known.as_ptr().cast();
    }
}
