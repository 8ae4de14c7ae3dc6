//! A stand-in for `libhsa-runtime64`: two GPUs that refuse what the HSA specification, ROCr's
//! headers or ROCr itself forbid. Threads of its own run packets and copies, each only once a wait
//! depends on it. It uses none of the plugin's declarations.
//!
//! Besides the variables of the `stand-in` crate:
//!
//! | Variable | Effect |
//! |---|---|
//! | `STAND_IN_GPUS` | the GPUs' target IDs (two `gfx90a:sramecc+:xnack-`); `/` adds a generic one |
//! | `STAND_IN_APU` | `true` if the GPUs share the host's memory |
//! | `STAND_IN_PEERS` | `false` if no GPU can reach another's memory |
//! | `STAND_IN_SDMA` | `false` to refuse rectangular copies, as under `HSA_ENABLE_SDMA=0` |
//! | `STAND_IN_FAULT_KIND` | what `STAND_IN_FAULT` causes: `memory` (default), `trap` or `reset` |
//! | `STAND_IN_FAILED_COPY` | the copy, counted from 1, whose signal goes negative |
#![allow(clippy::missing_safety_doc, reason = "hsa.h describes them")]

/// Defines functions that return a status, and so can be made to fail. Bodies are unsafe code.
macro_rules! api {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            let outcome = $crate::system::enter(stringify!($name)).and_then(|()| {
                #[allow(unused_unsafe)]
                // SAFETY: the caller keeps to hsa.h.
                unsafe { $body };
                Ok(())
            });
            outcome.err().unwrap_or(0)
        }
    )*};
}

/// Defines functions that cannot fail.
macro_rules! infallible_api {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $(-> $result:ty)? $body:block)*) => {$(
        #[unsafe(no_mangle)]
        pub extern "C" fn $name($($argument: $type),*) $(-> $result)? {
            stand_in::log::line(concat!("call ", stringify!($name)));
            $body
        }
    )*};
}

mod agent;
mod copy;
mod dispatch;
mod engine;
mod executable;
mod memory;
mod profiling;
mod queue;
mod signal;
mod status;
mod system;
