// flang's serial CPU kernels call these, and LLVM defines them only for GPUs. With this library
// one Fortran executable runs on every runtime.

// -1 tells the calling thread to run the region.
int __kmpc_target_init(void *kernel_environment, void *launch_environment) { return -1; }

void __kmpc_target_deinit(void) {}
