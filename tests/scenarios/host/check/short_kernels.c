// What the checker does to keep a program of many short kernels quick, and what it must still find.
#include "cases.h"
#include <omp.h>
#include <stdlib.h>

volatile int size = 5001;
volatile double sink;

// Prints the threads of the first launch, and those of a late one without and with a clause.
void threads(void) {
  int first = 0, late = 0, asked = 0, all = omp_get_num_procs();
  for (int step = 0; step < 1100; step++) {
#pragma omp target teams distribute parallel for reduction(max : late)
    for (int i = 0; i < 100; i++)
      late = omp_get_num_threads();
    first = first ? first : late;
    late = step < 1099 ? 0 : late;
  }
#pragma omp target teams distribute parallel for reduction(max : asked) num_threads(all)
  for (int i = 0; i < 100; i++)
    asked = omp_get_num_threads();
  printf("%d %d %d of %d\n", first, late, asked, all);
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
  int n = size;
  volatile double *p = calloc(n, sizeof *p);
#pragma omp target data map(tofrom : p[0 : n])
  for (int step = 0; step < 100000; step++) {
#pragma omp target
    p[n / 2] += 1;
#pragma omp target update from(p[n / 4 : n / 2]) if (step != 99992)
    sink = p[n / 2]; // FINDS: stale-host
  }
  free((double *)p);
}

MAIN(CASE(threads), CASE(beside_a_busy_block), CASE(not_fetched_in_a_long_run))
