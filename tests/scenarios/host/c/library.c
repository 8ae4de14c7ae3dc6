// A library with a kernel and a device variable.
#include <omp.h>

int library_calls;
#pragma omp declare target(library_calls)

// Counts the calls that ran on a device; one on the host gives 0.
int count_on_device(void) {
  int count;
#pragma omp target map(from : count)
  count = omp_is_initial_device() ? 0 : ++library_calls;
  return count;
}
