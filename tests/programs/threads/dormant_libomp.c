// A program that makes no use of libomp runs without starting it, and can still do so later.
// CPU-ONLY
// LLVM-DIFFERS: it starts libomp before main
// NOT-CHECKED: the checker's libraries need libomp started
// RUN: default-device
// RUN: OMP_NUM_THREADS=2 second-thread
// RUN: deferred-copy
// RUN: OMP_DEFAULT_DEVICE=2 environment
#define _GNU_SOURCE
#include "check.h"

#include <dlfcn.h>
#include <pthread.h>

// An import of one of libomp's own names would have it started before main.
static int has_started(void) {
  int (*threads)(void *) = dlsym(RTLD_DEFAULT, "__kmpc_global_num_threads");
  return threads(NULL) > 0;
}

static int device_of_a_region(void) {
  int device = -1;
#pragma omp target map(from : device)
  device = omp_get_device_num();
  return device;
}

static void *offload(void *unused) {
  CHECK_EQ(device_of_a_region(), 0);
  omp_set_default_device(1);
  CHECK_EQ(device_of_a_region(), 1);
  return NULL;
}

static void deferred_copy(void) {
  int sent = 7, *copy = omp_target_alloc(sizeof sent, 0);
  int host = omp_get_initial_device();
  CHECK_EQ(omp_target_memcpy_async(copy, &sent, sizeof sent, 0, 0, 0, host, 0, NULL), 0);
  int (*wait)(void *, int) = dlsym(RTLD_DEFAULT, "__kmpc_omp_taskwait");
  wait(NULL, 0);
  int received = 0;
  CHECK_EQ(omp_target_memcpy(&received, copy, sizeof sent, 0, 0, host, 0), 0);
  CHECK_EQ(received, sent);
}

int main(int argc, char **argv) {
  if (is_case(argc, argv, "environment")) {
    CHECK_EQ(device_of_a_region(), 2);
    return 0;
  }
  CHECK_EQ(device_of_a_region(), 0);
  // The runtime needs this flag, which glibc has had since 2.32.
  CHECK_EQ(has_started(), !dlsym(RTLD_DEFAULT, "__libc_single_threaded"));
  if (is_case(argc, argv, "second-thread")) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, offload, NULL) == 0 && pthread_join(thread, NULL) == 0);
    CHECK_EQ(device_of_a_region(), 0);
  } else if (is_case(argc, argv, "deferred-copy")) {
    deferred_copy();
  } else {
    offload(NULL);
  }
}
