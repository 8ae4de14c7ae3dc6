// A `nowait` construct fails during exit, as it does when its driver shuts down. The status stands.
// COMPILERS: clang-22
// LLVM-DIFFERS: it aborts
// FINDS: runtime-error
// EXIT: 7
// STDOUT: unflushed
// STDERR: offload-rs: warning: a thread was stopped during exit: there is no device 99
#include "usage.h"

static void start_task(void) {
#pragma omp target device(99) nowait
  {}
  usleep(100000);
}

int main(void) {
  atexit(start_task);
  check_offload();
  printf("unflushed");
  return 7;
}
