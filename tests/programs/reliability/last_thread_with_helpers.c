// In a program with nowait constructs, libomp's threads do not keep the process alive after its own have
// ended, and do not end it sooner.
// COMPILERS: clang-22
// CPU-ONLY
// TIMEOUT: 30
// LLVM-DIFFERS: it hangs once libomp has threads
// STDOUT: the thread ended, then the process
// RUN: nothing
// RUN: nowait
// RUN: parallel
#include "usage.h"

static pthread_t main_thread;

static void *outlive_main(void *unused) {
  CHECK_EQ(pthread_join(main_thread, NULL), 0);
  check_offload();
  printf("the thread ended");
  return NULL;
}

static void at_end(void) { puts(", then the process"); }

int main(int argc, char **argv) {
  main_thread = pthread_self();
  atexit(at_end);
  start_thread(outlive_main, 0);
  if (is_case(argc, argv, "nowait")) {
#pragma omp target nowait
    {}
  }
  if (is_case(argc, argv, "parallel")) {
#pragma omp parallel num_threads(3)
    check_offload();
  }
  pthread_exit(NULL);
}
