// A destructor function can release device memory even if the driver has shut down before it.
// COMPILERS: clang-19
// STDOUT: released
#include "usage.h"

static int values[64];
static void *small, *large;

__attribute__((destructor)) static void release(void) {
#pragma omp target exit data map(delete : values)
  omp_target_free(small, 0);
  omp_target_free(large, 0);
  printf("released");
}

int main(void) {
#pragma omp target enter data map(to : values)
  small = omp_target_alloc(8, 0);
  large = omp_target_alloc(600 * MIB, 0);
  CHECK(small && large && is_present(values));
  check_offload();
}
