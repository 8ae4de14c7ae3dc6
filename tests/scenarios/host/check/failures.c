// Mistakes that the runtime itself notices, and ends the program for.
#include "cases.h"
#include <stdlib.h>

volatile int n = 512;

// The section is twice as long as the block, and so reaches the next one.
void into_a_neighbour(void) {
  int *p = calloc(n, sizeof *p), *q = calloc(n, sizeof *q);
#pragma omp target map(to : p[0 : 2 * n]) map(tofrom : q[0 : n])
  q[0] = p[0];
}

void neighbour_comes_second(void) {
  int *p = calloc(n, sizeof *p), *q = calloc(n, sizeof *q);
#pragma omp target enter data map(alloc : p[0 : 2 * n])
#pragma omp target enter data map(to : q[0 : n])
}

void mapping_grows(void) {
  int *p = calloc(n, sizeof *p);
#pragma omp target enter data map(to : p[0 : n / 2])
#pragma omp target enter data map(to : p[0 : n])
}

// Only this one lets the program go on.
void update_too_long(void) {
  int *p = calloc(n, sizeof *p);
#pragma omp target data map(to : p[0 : n / 2])
  {
#pragma omp target update from(p[0 : n])
  }
}

void not_present(void) {
  int *p = calloc(n, sizeof *p);
#pragma omp target map(present, to : p[0 : n])
  p[0] = 1;
}

void negative_length(void) {
  int *p = calloc(n, sizeof *p);
#pragma omp target enter data map(to : p[0 : -n])
}

void no_such_device(void) {
#pragma omp target device(n)
  ;
}

MAIN(CASE(into_a_neighbour), CASE(neighbour_comes_second), CASE(mapping_grows), CASE(not_present),
     CASE(update_too_long), CASE(negative_length),
     CASE(no_such_device))
