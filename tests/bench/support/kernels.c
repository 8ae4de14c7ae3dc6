// A library with KERNELS kernels: 1000 or 10000.
#include "repeat.h"

#include <omp.h>

#define KERNEL(n)                                                                                  \
  void kernel##n(void) { _Pragma("omp target") {} }
#define THOUSAND(n)                                                                                \
  HUNDRED(KERNEL, n##0) HUNDRED(KERNEL, n##1) HUNDRED(KERNEL, n##2) HUNDRED(KERNEL, n##3)          \
  HUNDRED(KERNEL, n##4) HUNDRED(KERNEL, n##5) HUNDRED(KERNEL, n##6) HUNDRED(KERNEL, n##7)          \
  HUNDRED(KERNEL, n##8) HUNDRED(KERNEL, n##9)

THOUSAND(0)
#if KERNELS == 10000
THOUSAND(1)
THOUSAND(2)
THOUSAND(3)
THOUSAND(4)
THOUSAND(5)
THOUSAND(6)
THOUSAND(7)
THOUSAND(8)
THOUSAND(9)
#endif

int run_one(void) {
  int on_device = 0;
#pragma omp target map(from : on_device)
  on_device = !omp_is_initial_device();
  return on_device;
}
