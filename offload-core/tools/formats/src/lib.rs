//! What the runtime and its tools must agree on. It holds definitions and file formats, and no policy.
//! - [`observer`] is the interface between the runtime and the tools library.
//! - [`findings`] is the log that the checker writes for `offload check`.
//! - [`host`] is the interface between the checker and the libraries that the command preloads.
//! - [`profile`] is the summary that the profiler writes for `offload profile`.
//! - [`request`] is what the `offload` command asks of a runtime that it has loaded.
//! - [`launch`] is a kernel launch, as the runtime lends it to the recorder and to a replay.
//! - [`recording`] is the file of one recorded launch.
//! - [`foreign`] has the marks of offload code from compilers that are not served.
//! - [`job`] finds a process's rank, and names its output files.

pub mod clock;
pub mod findings;
pub mod foreign;
pub mod host;
pub mod job;
pub mod launch;
pub mod observer;
pub mod profile;
pub mod recording;
pub mod request;
