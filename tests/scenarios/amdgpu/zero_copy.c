// Says whether a kernel works on mapped data in place. Results are the same either way.
#include "check.h"

#include <stdint.h>

void *omp_target_memset(void *memory, int value, size_t size, int device);

int total = 1;
#pragma omp declare target(total)

int main(void) {
  int value = 40;
  uintptr_t seen = 0;
  total = 2;
#pragma omp target update to(total)
#pragma omp target map(value, seen)
  {
    seen = (uintptr_t)&value;
    total += value++;
  }
#pragma omp target update from(total)
  CHECK(value == 41 && total == 42);

  int device = omp_get_default_device();
#pragma omp target data map(value)
  CHECK(omp_target_memset(omp_get_mapped_ptr(&value, device), 1, sizeof value, device));
  CHECK_EQ(value, 0x01010101);
  puts(seen == (uintptr_t)&value ? "in place" : "on a copy");
}
