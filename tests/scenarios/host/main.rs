//! Scenarios that need only the CPU plugin.

mod command_describe;
mod command_run;
mod deferred_registration;
mod environment;
mod fixtures;
mod interface;
mod interop;
mod layout;
mod lazy_start;
mod mixed;
mod plugin_failures;
#[path = "../record/cpu.rs"]
mod record;
mod system_calls;
