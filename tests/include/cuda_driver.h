// Calls the CUDA driver as other code in the process would: CUDA(cuInit, 0) must succeed, and
// DRIVER(cuInit)(0) returns the status. The driver is opened at run time, so linking needs none.
#pragma once

#include "check.h"

#include <cuda.h>
#include <dlfcn.h>

static inline void *driver_function(const char *name) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  CHECK(library);
  void *function = dlsym(library, name);
  CHECK(function);
  return function;
}

// Two steps, because cuda.h gives many functions their versioned names through macros.
#define SPELLING(name) #name
#define DRIVER(name) ((__typeof__(name) *)driver_function(SPELLING(name)))
#define CUDA(name, ...) CHECK_EQ(DRIVER(name)(__VA_ARGS__), CUDA_SUCCESS)

// Makes a GPU's primary context the current one.
static inline CUcontext use_primary_context(CUdevice device) {
  CUcontext context;
  CUDA(cuInit, 0);
  CUDA(cuDevicePrimaryCtxRetain, &context, device);
  CUDA(cuCtxSetCurrent, context);
  return context;
}
