//! How the names of the functions start that other compilers' offload code imports.

pub const NVHPC: &[&str] = &["__pgi_uacc_", "__nvomp_target"];
pub const GCC_OPENACC: &[&str] = &["GOACC_"];
pub const GCC_OPENMP: &[&str] = &["GOMP_target", "GOMP_offload_register"];
