// Mistakes whose advice a test applies. The program ends with status 0 once all are mended.
#include <stdlib.h>

volatile int size = 64;

static double *ones(int n) {
  double *values = malloc(n * sizeof *values);
  for (int i = 0; i < n; i++)
    values[i] = 1;
  return values;
}

// Its names for the data are not those of the function that maps it.
static double last_of(double *x, int n) {
  double last = 0;
#pragma omp target map(from: last)
  last = x[n - 1];
  return last;
}

static int to_on_target(int n, double *a, double *b) {
#pragma omp target map(to: a[0:n], b[0:n])
  a[1] = b[1] = 2;
  return a[1] + b[1] == 4;
}

static int to_on_target_data(int n, double *a) {
#pragma omp target data map(to: a[0:n])
  {
#pragma omp target
    a[1] = 2;
  }
  return a[1] == 2;
}

static int release_on_exit_data(int n, double *a) {
#pragma omp target enter data map(to: a[0:n])
#pragma omp target
  a[1] = 2;
#pragma omp target exit data map(release: a[0:n])
  return a[1] == 2;
}

static int from_on_target(int n, double *a) {
#pragma omp target map(from: a[0:n])
  a[1] = 2;
  return a[9] == 1;
}

static int alloc_then_copied_back(int n, double *a) {
#pragma omp target enter data map(alloc: a[0:n])
#pragma omp target
  a[1] = 2;
#pragma omp target exit data map(from: a[0:n])
  return a[9] == 1;
}

static int alloc_then_read(int n, double *a) {
#pragma omp target enter data map(alloc: a[0:n])
  double last = last_of(a, n);
#pragma omp target exit data map(delete: a[0:n])
  return last == 1;
}

static int stale(int n, double *a) {
  double last;
#pragma omp target data map(to: a[0:n])
  {
    a[n - 1] = 5;
    last = last_of(a, n);
  }
  return last == 5;
}

static int overwritten(int n, double *a) {
#pragma omp target data map(tofrom: a[0:n])
  {
#pragma omp target
    a[1] = 2;
#pragma omp target update to(a[0:n])
  }
  return a[1] == 2;
}

static int never_unmapped(int n, double *a, double *b, double *c) {
#pragma omp target enter data map(to: a[0:n], b[0:n])
#pragma omp target enter data map(to: c[0:n])
#pragma omp target
  c[1] = a[1] + b[1];
  // last use
  return c[1] == 2;
}

static int unmapped_pointer(int n, double *a) {
#pragma omp target
  a[1] = 2;
  return a[1] == 2;
}

struct vector {
  double *data;
};

static int shallow_copy(int n, double *a) {
  struct vector v = {a};
#pragma omp target enter data map(to: v)
  double last = 0;
#pragma omp target map(from: last)
  last = v.data[n - 1];
#pragma omp target exit data map(delete: v, v.data[0:n])
  return last == 1;
}

int main(int argc, char **argv) {
  int n = size, right = 0;
  // Each of the last two stops the program.
  if (argc > 1)
    return !(argv[1][0] == 'p' ? unmapped_pointer(n, ones(n)) : shallow_copy(n, ones(n)));
  right += to_on_target(n, ones(n), ones(n));
  right += to_on_target_data(n, ones(n));
  right += release_on_exit_data(n, ones(n));
  right += from_on_target(n, ones(n));
  right += alloc_then_copied_back(n, ones(n));
  right += alloc_then_read(n, ones(n));
  right += stale(n, ones(n));
  right += overwritten(n, ones(n));
  right += never_unmapped(n, ones(n), ones(n), ones(n));
  return right != 9;
}
