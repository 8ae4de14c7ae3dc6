//! Device memory: allocating it, and moving data to and from it.

pub mod backlog;
pub mod direct_access;
pub mod pool;
pub mod submission;
pub mod transfer;
