// The cost of opening a library of kernels.
#include "support/bench.h"

#include <dlfcn.h>

// From dlopen of a library with SIZE kernels to the end of one of them, on a started runtime.
static void registration(struct bench *b) {
  char name[64];
  snprintf(name, sizeof name, "libkernels%ld.so", b->size);
  start_device();
  b->items = b->size;
  b->fixed_iterations = 1;
  TIMED(b) {
    void *library = dlopen(name, RTLD_NOW);
    CHECK(library);
    int (*run_one)(void) = dlsym(library, "run_one");
    CHECK(run_one && run_one());
  }
}

int main(int argc, char **argv) {
  static const struct bench_case cases[] = {
      {"register", registration, "ns/kernel", "1000 10000"},
      {0},
  };
  return bench_main(argc, argv, cases);
}
