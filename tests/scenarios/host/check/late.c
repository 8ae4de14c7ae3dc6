// Mistakes that show in one launch of a long run, long after the checker has stopped examining each.
#include "cases.h"
#include <stdlib.h>

enum { STEPS = 600, LATE = 555 };
volatile int size = 5001;

void host_change(void) {
  int n = size;
  double *sums = calloc(n, sizeof *sums), *c = calloc(n, sizeof *c);
#pragma omp target data map(tofrom : sums[0 : n]) map(to : c[0 : n])
  for (int step = 0; step < STEPS; step++) {
    if (step == LATE || step == LATE + 1)
      c[n / 2] = step == LATE;
#pragma omp target
    sums[0] += step * c[n / 2]; // FINDS: stale-copy
  }
  free(sums), free(c);
}

void new_argument(void) {
  int n = size;
  double *p = calloc(n, sizeof *p);
#pragma omp target data map(tofrom : p[0 : n])
  for (int step = 0; step < STEPS; step++) {
    int last = n - 1 + (step == LATE);
#pragma omp target
    p[n / 2] = step + p[last]; // FINDS: out-of-bounds
  }
  free(p);
}

// Nothing that the checker knows of is new in the launch that goes wrong.
void decided_on_the_device(void) {
  int n = size, *p = calloc(n, sizeof *p);
#pragma omp target data map(tofrom : p[0 : n])
  for (int step = 0; step < STEPS; step++) {
#pragma omp target
    p[1] += p[n - 1 + (p[0]++ == LATE)];
  }
  free(p);
}

MAIN(CASE(host_change), CASE(new_argument), CASE(decided_on_the_device))
