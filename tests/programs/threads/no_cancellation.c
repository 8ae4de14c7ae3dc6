// In a program that cancels no thread, a call does not pay for putting off cancellation. That libomp
// cancels its own threads does not count.
// COMPILERS: clang-22
// FLAGS: -rdynamic
// CPU-ONLY
// NOT-CHECKED: the checker's own calls would count
#include "check.h"

static int calls;

int pthread_setcancelstate(int state, int *before) {
  calls++;
  if (before)
    *before = 0;
  return 0;
}

int main(void) {
  for (int round = 0; round < 3; round++) {
    int on_host = 1;
    calls = 0;
#pragma omp target map(from : on_host)
    on_host = omp_is_initial_device();
    CHECK(!on_host);
    CHECK(round == 0 || calls == 0);
  }
}
