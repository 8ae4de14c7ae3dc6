// Waste at each kind of directive. The test edits this file as the profiler advises, so each clause
// is one word and has one array. The checks must hold before and after.
#include "check.h"

enum { N = 1 << 12, STEPS = 4 };
static int a[N], b[N], c[N], d[N], e[N], f[N], g[N], h[N], k[N], m[N], p[N], other[N];

static void unstructured(void) {
#pragma omp target enter data map(to:a[0:N])
#pragma omp target map(alloc:a[0:N]) map(from:other[0:1])
  other[0] = a[0] + !omp_is_initial_device();
#pragma omp target exit data map(from:a[0:N])
  CHECK_EQ(other[0], 2);

#pragma omp target enter data map(to:b[0:N])
#pragma omp target enter data map(alloc:c[0:N])
#pragma omp target exit data map(from:c[0:N]) map(delete:b[0:N])
}

static void structured(void) {
#pragma omp target data map(tofrom:d[0:N]) map(tofrom:e[0:N])
  {
    e[0] = 5;
#pragma omp target update to(e[0:N])
#pragma omp target map(alloc:d[0:N]) map(alloc:e[0:N])
    e[0] += d[0];
  }
  CHECK_EQ(e[0], 6);

#pragma omp target map(tofrom:f[0:N]) map(from:other[1:1])
  other[1] = f[0];
  CHECK_EQ(other[1], 1);
}

static void updates(void) {
#pragma omp target data map(to:g[0:N]) map(to:h[0:N]) map(alloc:k[0:N])
  {
#pragma omp target map(alloc:g[0:N]) map(alloc:h[0:N])
    h[0] += g[0];
#pragma omp target update from(g[0:N]) from(h[0:N])
    for (int step = 0; step < STEPS; step++) {
#pragma omp target update to(k[0:N])
#pragma omp target map(alloc:k[0:N]) map(alloc:h[0:N])
      h[0] += k[0];
    }
#pragma omp target update from(h[0:N])
  }
  CHECK_EQ(h[0], 2 + STEPS);
}

static void loop(void) {
  for (int step = 0; step < STEPS; step++) {
#pragma omp target map(to:m[0:N]) map(tofrom:p[0:N])
    p[0] += m[0];
  }
  CHECK_EQ(p[0], 1 + STEPS);
}

// It comes back unchanged, but once is no reason to think that it always will.
static void flag(void) {
  int failed = 0;
#pragma omp target map(tofrom:failed)
  failed |= omp_is_initial_device();
  CHECK(!failed);
}

int main(void) {
  a[0] = b[0] = d[0] = e[0] = f[0] = g[0] = h[0] = k[0] = m[0] = p[0] = 1;
  unstructured();
  structured();
  updates();
  loop();
  flag();
}
