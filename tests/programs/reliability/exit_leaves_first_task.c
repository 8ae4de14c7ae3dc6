// The process ends with its status, although its first `nowait` region is unfinished at the last moment.
// CPU-ONLY
// LLVM-DIFFERS: it shuts down before the region runs
// EXIT: 3
// RUN: handler
// STDOUT: the region ran
// RUN: thread
// STDOUT: the region ran
// RUN: task
// NO-LAUNCH
#include "usage.h"

static void start_region(void) {
#pragma omp target nowait
  {
    usleep(50000);
    (void)!write(1, "the region ran", 14);
  }
}

static void *start_and_exit(void *unused) {
  start_region();
  exit(3);
}

int main(int argc, char **argv) {
  pthread_t thread;
  if (is_case(argc, argv, "handler")) {
    atexit(start_region);
  } else if (is_case(argc, argv, "thread")) {
    CHECK(pthread_create(&thread, NULL, start_and_exit, NULL) == 0);
    pthread_join(thread, NULL);
  } else {
    start_region();
#pragma omp task
    exit(3);
  }
  return 3;
}
