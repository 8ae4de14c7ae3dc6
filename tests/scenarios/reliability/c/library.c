// A library with a device variable and a kernel, which offloads while it is opened and closed.
#include "usage.h"

static int left_mapped;
int calls __attribute__((visibility("protected")));
#pragma omp declare target(calls)

// Returns the number of calls since the library was opened, as the device counts them.
int count_on_device(void) {
  int count;
#pragma omp target map(from : count)
  count = omp_is_initial_device() ? 0 : ++calls;
  CHECK_EQ(is_present(&left_mapped), count > 1);
#pragma omp target enter data map(to : left_mapped)
  return count;
}

void offload(void) { check_offload(); }

__attribute__((constructor)) static void opened(void) {
  if (getenv("OFFLOAD_WHEN_OPENED"))
    check_offload();
}

__attribute__((destructor)) static void closing(void) {
  if (getenv("OFFLOAD_WHEN_CLOSED"))
    check_offload();
}

// Runs after the image has been unregistered, even in dlclose.
__attribute__((destructor(101))) static void closed(void) {
  if (getenv("OFFLOAD_WHEN_CLOSED"))
    check_memory_routines();
}
