// A thread with the smallest stack that the C library allows can offload, even as the first use.
// COMPILERS: clang-19 clang-23
// RUN: first-use
// RUN: used-before
// RUN: many-threads
// RUN: exit
// RUN: error
// ABORTS
// STDERR: there is no device 99
#include "usage.h"

#ifdef __aarch64__
#define SMALLEST_STACK (128 << 10)
#else
#define SMALLEST_STACK (16 << 10)
#endif

static const char *case_name;

static void *work(void *unused) {
  check_offload();
  check_memory_routines();
  int values[8] = {0};
#pragma omp target data map(to : values)
  {
#pragma omp target
    values[2] = 5;
#pragma omp target update from(values[0 : 4 : 2])
  }
  CHECK_EQ(values[2], 5);
  if (strcmp(case_name, "error") == 0) {
#pragma omp target device(99)
    {}
  }
  if (strcmp(case_name, "exit") == 0)
    exit(0);
  return NULL;
}

static void run_on_small_stack(void) {
  pthread_attr_t attributes;
  pthread_t thread;
  pthread_attr_init(&attributes);
  CHECK_EQ(pthread_attr_setstacksize(&attributes, SMALLEST_STACK), 0);
  CHECK_EQ(pthread_create(&thread, &attributes, work, NULL), 0);
  CHECK_EQ(pthread_join(thread, NULL), 0);
}

int main(int argc, char **argv) {
  case_name = argv[1];
  if (is_case(argc, argv, "used-before"))
    check_offload();
  run_on_small_stack();
  if (is_case(argc, argv, "many-threads")) {
    long before = mapped_bytes();
    for (int i = 0; i < 40; i++)
      run_on_small_stack();
    CHECK(mapped_bytes() - before < 160 * MIB);
  }
}
