//! Scenarios that need only the CPU plugin.

mod allocators;
mod bitcode;
mod check_advice;
mod check_host;
mod check_report;
mod command_check;
mod command_describe;
mod command_profile;
mod command_run;
mod deferred_registration;
mod device_calls;
mod environment;
mod example_plugin;
mod fixtures;
mod interface;
mod interop;
mod layers;
mod layout;
mod lazy_start;
mod libomp;
mod limits;
mod limits_of_device_code;
mod linking;
mod mixed;
mod other_compilers;
mod plugin_failures;
mod plugin_test;
#[path = "../record/cpu.rs"]
mod record;
mod source_names;
mod strided;
mod system_calls;
mod tools_library;
