// Mistakes that come once the checker can no longer afford to watch all of the host's data.
#include "cases.h"
#include <stdlib.h>

enum { STEPS = 300, LATE = 250 };
volatile int size = 100000;
volatile double sink;

__attribute__((noinline)) static void advance(double *p, int n) {
#pragma omp target
  for (int i = 0; i < n; i++)
    p[i] += 1.1;
}

void halo_is_not_fetched(void) {
  int n = size / 10;
  volatile double *p = calloc(n, sizeof *p);
#pragma omp target data map(tofrom : p[0 : n])
  for (int step = 0; step < STEPS; step++) {
    advance((double *)p, n);
#pragma omp target update from(p[1000 : 100])
#pragma omp target update from(p[n - 100 : 100]) if (step != LATE)
    for (int i = 0; i < 100; i++) {
      sink = p[1000 + i];
      sink = p[n - 100 + i]; // FINDS: stale-host
    }
  }
  free((double *)p);
}

void array_is_not_fetched(void) {
  int n = size;
  double *p = calloc(n, sizeof *p);
#pragma omp target data map(tofrom : p[0 : n])
  for (int step = 0; step < STEPS; step++) {
    advance(p, n);
#pragma omp target update from(p[0 : n]) if (step != LATE)
    sink = p[n / 2]; // FINDS: stale-host
  }
  free(p);
}

void array_is_not_sent(void) {
  int n = size;
  double *p = calloc(n, sizeof *p), *sum = calloc(1, sizeof *sum);
#pragma omp target data map(to : p[0 : n]) map(tofrom : sum[0 : 1])
  for (int step = 0; step < STEPS; step++) {
    for (int i = 0; i < n; i++)
      p[i] = step;
#pragma omp target update to(p[0 : n]) if (step != LATE)
#pragma omp target
    *sum += p[n / 2]; // FINDS: stale-copy
  }
  free(p), free(sum);
}

MAIN(CASE(halo_is_not_fetched), CASE(array_is_not_fetched), CASE(array_is_not_sent))
