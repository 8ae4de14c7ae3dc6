// Regions whose time on the CPU device is mostly libomp's.
#include "support/bench.h"

// SIZE regions, each waiting for the one before.
static void nowait_chain(struct bench *b) {
  long count = 0;
  b->items = b->size;
#pragma omp target data map(count)
  TIMED(b) {
    for (long i = 0; i < b->size; i++) {
#pragma omp target map(count) nowait depend(inout : count)
      count++;
    }
#pragma omp taskwait
  }
  CHECK_EQ(count, b->iterations * b->size);
}

// A chain of parallel loops over a present array of SIZE doubles, as in a program's time steps.
static void nowait_loops(struct bench *b) {
  enum { LOOPS = 10 };
  long length = b->size;
  double *values = calloc(length, sizeof *values);
  b->items = LOOPS;
#pragma omp target data map(values[0 : length])
  TIMED(b) {
    for (int loop = 0; loop < LOOPS; loop++) {
#pragma omp target teams distribute parallel for nowait depend(inout : values[0])
      for (long i = 0; i < length; i++) values[i]++;
    }
#pragma omp taskwait
  }
  CHECK_EQ(values[length - 1], b->iterations * LOOPS);
  free(values);
}

// A parallel loop over a present array of SIZE doubles.
static void teams_loop(struct bench *b) {
  long length = b->size;
  double *values = calloc(length, sizeof *values);
#pragma omp target data map(values[0 : length])
  TIMED(b) {
#pragma omp target teams distribute parallel for
    for (long i = 0; i < length; i++)
      values[i]++;
  }
  for (long i = 0; i < length; i++)
    CHECK_EQ(values[i], b->iterations);
}

// The same loop with no device, which is what libomp alone takes to share it among the threads.
static void host_loop(struct bench *b) {
  long length = b->size;
  double *values = calloc(length, sizeof *values);
  TIMED(b) {
#pragma omp parallel for
    for (long i = 0; i < length; i++)
      values[i]++;
  }
  CHECK_EQ(values[length - 1], b->iterations);
}

int main(int argc, char **argv) {
  static const struct bench_case cases[] = {
      {"nowait-chain", nowait_chain, "ns/region", "100 1000"},
      {"nowait-loops", nowait_loops, "ns/region", "10000 1000000"},
      {"teams-loop", teams_loop, "ns/region", "256 2560"},
      {"host-loop", host_loop, "ns/region", "256"},
      {0},
  };
  return bench_main(argc, argv, cases);
}
