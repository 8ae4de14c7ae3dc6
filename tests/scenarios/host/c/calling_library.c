// A library whose kernel calls the host, from its constructor too.
#include "check.h"
#include "host_calls.h"

static uint64_t twice(void *number) { return 2 * *(int *)number; }

int twice_by_way_of_the_device(int number) {
  uint64_t function = (uint64_t)twice;
#pragma omp target map(tofrom : number)
  number = omp_is_initial_device() ? -1 : host_function(function, &number, sizeof number);
  return number;
}

__attribute__((constructor)) static void start(void) {
  CHECK_EQ(twice_by_way_of_the_device(4), 8);
}
