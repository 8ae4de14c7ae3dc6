// Programs for the checker's report: what it folds, and what it takes for harmless.
#include "cases.h"
#include <omp.h>
#include <stdlib.h>
#include <unistd.h>

enum { N = 64 };
volatile double sink;

static double *ones(void) {
  double *values = malloc(N * sizeof *values);
  for (int i = 0; i < N; i++)
    values[i] = 1;
  return values;
}

// One missing `target exit data`, for three arrays that are freed at the end.
void freed_at_the_end(void) {
  double *a = ones(), *b = ones(), *c = ones();
#pragma omp target enter data map(to : a[0 : N], b[0 : N])
#pragma omp target enter data map(alloc : c[0 : N])
#pragma omp target
  c[0] = a[0] + b[0];
  free(a);
  free(b);
  free(c);
}

void freed_before_more_is_mapped(void) {
  double *a = ones(), *b = ones();
#pragma omp target enter data map(to : a[0 : N])
  free(a);
#pragma omp target map(tofrom : b[0 : N])
  b[0] = 2;
}

void one_is_not_released(void) {
  double *a = ones(), *b = ones();
#pragma omp target enter data map(to : a[0 : N], b[0 : N])
#pragma omp target exit data map(release : a[0 : N])
  free(a), free(b);
}

void only_the_result_is_unmapped(void) {
  double *a = ones(), *b = ones();
#pragma omp target enter data map(to : a[0 : N], b[0 : N])
#pragma omp target exit data map(from : a[0 : N])
}

void leaks_in_each_step(void) {
  for (volatile int step = 0; step < 3; step++) {
    double *a = ones();
#pragma omp target enter data map(to : a[0 : N])
#pragma omp target map(from : sink)
    sink = a[0];
  }
}

static void two_steps(double *field, double *work) {
#pragma omp target
  work[0] = field[0] + 1;
#pragma omp target
  field[0] = work[0] + 1;
}

void scratch_array(void) {
  double *field = ones(), *work = ones();
#pragma omp target data map(tofrom : field[0 : N]) map(to : work[0 : N])
  two_steps(field, work);
}

void nothing_comes_back(void) {
  double *field = ones(), *work = ones();
#pragma omp target data map(to : field[0 : N], work[0 : N])
  two_steps(field, work);
}

void message_with_gaps(void) {
  double *message = ones();
#pragma omp target data map(alloc : message[0 : N])
  {
#pragma omp target
    for (int i = 2; i < N; i++)
      message[i] = i;
#pragma omp target update from(message[0 : N])
  }
}

__attribute__((noinline)) static void use_twice(double *x, double *y) {
#pragma omp target map(from : sink)
  sink = x[0] + y[0];
#pragma omp target map(from : sink)
  sink = x[0] - y[0];
}

// One missing `target update`, for two arrays and two kernels.
void missing_update(void) {
  double *a = ones(), *b = ones();
#pragma omp target data map(to : a[0 : N], b[0 : N])
  {
    a[0] = b[0] = 2;
    use_twice(a, b);
  }
}

void missing_fetch(void) {
  double *a = ones();
#pragma omp target data map(tofrom : a[0 : N])
  for (int step = 0; step < 2; step++) {
#pragma omp target
    a[0] += 1;
    sink = a[0];
#pragma omp parallel num_threads(2)
    sink = ((volatile double *)a)[1 + omp_get_thread_num()];
  }
  puts("ended");
}

void stops(void) {
  double *a = ones();
#pragma omp target
  a[0] = 2;
}

// As a rank of a job, it waits for ever for the one that has failed.
void one_rank_stops(void) {
  if (atoi(getenv("OMPI_COMM_WORLD_RANK")) == 1)
    stops();
  pause();
}

void no_device(void) {}

MAIN(CASE(freed_at_the_end), CASE(freed_before_more_is_mapped), CASE(leaks_in_each_step),
     CASE(scratch_array), CASE(nothing_comes_back), CASE(message_with_gaps), CASE(missing_update),
     CASE(stops), CASE(one_rank_stops), CASE(no_device), CASE(one_is_not_released),
     CASE(only_the_result_is_unmapped), CASE(missing_fetch))
