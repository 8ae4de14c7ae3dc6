//! The scenarios behind `docs/clusters.md`.

mod devices;
mod mpi;
mod output;
