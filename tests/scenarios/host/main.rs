//! Scenarios that need only the CPU plugin.

mod layout;
