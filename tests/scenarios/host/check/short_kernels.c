// What the checker does to keep a program of many short kernels quick, and what it must still find.
#include "cases.h"
#include <omp.h>
#include <stdlib.h>

volatile int size = 5001;
volatile double sink;

// The compiler cannot pass this clause with the launch.
__attribute__((noinline)) static int threads_asked_for(int count) {
  int given = 0;
#pragma omp parallel num_threads(count) reduction(+ : given)
  given++;
  return given;
}

// Prints the threads of the first launch, and those of late ones: without a clause, with a limit that is
// meant for a GPU, and with `num_threads` under that limit and without it.
void threads(void) {
  int first = 0, late = 0, limited = 0, both = 0, asked = 0, all = omp_get_num_procs();
  for (int step = 0; step < 300; step++) {
    late = 0;
#pragma omp target teams distribute parallel for reduction(max : late)
    for (int i = 0; i < 100; i++)
      late = omp_get_num_threads();
    first = first ? first : late;
  }
#pragma omp target teams distribute parallel for thread_limit(all + 1) reduction(max : limited)
  for (int i = 0; i < 100; i++)
    limited = omp_get_thread_limit() == all + 1 ? omp_get_num_threads() : 0;
#pragma omp target teams distribute thread_limit(all + 1) reduction(max : both)
  for (int i = 0; i < 100; i++)
    both = threads_asked_for(all);
#pragma omp target teams distribute reduction(max : asked)
  for (int i = 0; i < 100; i++)
    asked = threads_asked_for(all);
  printf("%d %d %d %d %d of %d\n", first, late, limited, both, asked, all);
}

// Without a gap between the blocks, the second would keep the last page of the first too busy to watch.
void beside_a_busy_block(void) {
  int n = size;
  volatile double *p = calloc(n, sizeof *p), *busy = calloc(n, sizeof *busy);
#pragma omp target data map(tofrom : p[0 : n])
  {
#pragma omp target
    p[n - 1] = 1;
    for (int i = 0; i < 100000; i++)
      busy[0]++;
    sink = p[n - 1]; // FINDS: stale-host
  }
  free((double *)p), free((double *)busy);
}

// Long after every first budget has been spent.
void not_fetched_in_a_long_run(void) {
  int n = size, steps = 100000;
  volatile double *p = calloc(n, sizeof *p);
#pragma omp target data map(tofrom : p[0 : n])
  for (int step = 0; step < steps; step++) {
#pragma omp target
    p[n / 2] += 1;
#pragma omp target update from(p[n / 4 : n / 2]) if (step != steps - 8)
    sink = p[n / 2]; // FINDS: stale-host
  }
  free((double *)p);
}

MAIN(CASE(threads), CASE(beside_a_busy_block), CASE(not_fetched_in_a_long_run))
