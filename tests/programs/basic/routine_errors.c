// A routine that fails says why, returns its error value, and leaves the device usable.
// LLVM-DIFFERS: it aborts, or fails silently
// STDERR: offload-rs: warning:
// RUN: alloc-device
// STDERR: 99
// RUN: alloc-size
// STDERR: memory
// RUN: memcpy-device
// STDERR: 99
#include "check.h"

int main(int argc, char **argv) {
  int value = 1, copy = 0;
  if (is_case(argc, argv, "alloc-device"))
    CHECK(omp_target_alloc(8, 99) == NULL);
  if (is_case(argc, argv, "alloc-size"))
    CHECK(omp_target_alloc((size_t)1 << 50, omp_get_default_device()) == NULL);
  if (is_case(argc, argv, "memcpy-device"))
    CHECK(omp_target_memcpy(&copy, &value, sizeof value, 0, 0, 99, omp_get_initial_device()) != 0);

#pragma omp target map(value)
  value++;
  CHECK(value == 2 && copy == 0);
}
