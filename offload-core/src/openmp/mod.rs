//! What a program can ask for: constructs, memory routines, interop, and recording.

mod announce;
mod completion;
pub mod construct;
pub mod deferred;
pub mod fork;
pub mod interop;
pub mod record;
pub mod routines;
pub mod run_ahead;
