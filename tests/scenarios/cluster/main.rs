//! The scenarios behind `docs/clusters.md`.

mod devices;
mod messages;
mod mpi;
mod output;
