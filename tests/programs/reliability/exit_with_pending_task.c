// A `nowait` construct fails while the runtime's destructor is waiting for it. The status stands.
// COMPILERS: clang-22
// CPU-ONLY
// LLVM-DIFFERS: it aborts
// FINDS: runtime-error
// EXIT: 7
// STDOUT: unflushed
// STDERR: offload-rs: warning: a thread was stopped during exit: there is no device 99
#include "usage.h"

int order;

static void start_tasks(void) {
#pragma omp target nowait depend(out : order)
  usleep(300000);
#pragma omp target device(99) nowait depend(in : order)
  {}
}

int main(void) {
  atexit(start_tasks);
  check_offload();
  printf("unflushed");
  return 7;
}
