//! What a program can ask for: constructs, memory routines, interop, and the tools' requests.

mod announce;
mod completion;
pub mod construct;
pub mod deferred;
pub mod fork;
pub mod inspect;
pub mod interop;
pub mod record;
pub mod routines;
pub mod run_ahead;
