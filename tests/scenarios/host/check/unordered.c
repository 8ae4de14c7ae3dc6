// Constructs that nothing orders after a `nowait` construct. A comment marks each race.
#include "cases.h"
#include <omp.h>
#include <stdlib.h>

enum { N = 600, HALO = 8 };
volatile int size = N;
volatile double sink;
static int order;

static double *mapped(void) {
  double *p = calloc(N, sizeof *p);
#pragma omp target enter data map(to : p[0 : N])
  return p;
}

static void end(double *p) {
#pragma omp taskwait
#pragma omp target exit data map(from : p[0 : N])
  free(p);
}

void fetch_during_kernel(void) {
  double *p = mapped();
#pragma omp target nowait
  p[1] = 1;
#pragma omp target update from(p[0 : 1])
#pragma omp target update from(p[2 : N - 2])
#pragma omp target update from(p[0 : N]) // FINDS: nowait-race
  end(p);
}

void send_during_kernel(void) {
  double *p = mapped(), *q = mapped();
#pragma omp target nowait
  q[0] = p[0];
#pragma omp target update to(p[0 : N])
  p[0] = 1;
#pragma omp target update to(p[0 : N]) // FINDS: nowait-race
  end(p), end(q);
}

void halo_arrives_during_kernel(void) {
  double *p = mapped(), *q = mapped();
  for (int step = 1; step < size / 100; step++) {
#pragma omp target nowait
    q[0] = p[HALO - 1];
#pragma omp target nowait
    q[1] = p[HALO];
    p[0] = p[N - 1] = step;
#pragma omp target update to(p[0 : HALO]) // FINDS: nowait-race
#pragma omp target update to(p[N - HALO : HALO])
#pragma omp taskwait
  }
  end(p), end(q);
}

void kernel_during_copy(void) {
  double *p = mapped(), *q = mapped();
  p[0] = 1;
#pragma omp target update to(p[0 : HALO]) nowait
#pragma omp target update from(q[0 : HALO]) nowait
#pragma omp target
  q[HALO] = p[HALO] + q[0] + 1;
#pragma omp target
  q[HALO] = p[0]; // FINDS: nowait-race
#pragma omp target // FINDS: nowait-race
  q[0] = 1;
  end(p), end(q);
}

void unmapped_during_kernel(void) {
  double *p = calloc(N, sizeof *p), *q = mapped();
#pragma omp target enter data map(to : p[0 : N])
#pragma omp target nowait
  q[0] = p[0];
#pragma omp target exit data map(delete : p[0 : N]) // FINDS: nowait-race
  end(q), free(p);
}

void routines_during_kernel(void) {
  int device = omp_get_default_device(), host = omp_get_initial_device();
  double *p = omp_target_alloc(16, device), result;
#pragma omp target nowait is_device_ptr(p)
  p[0] = 1;
  omp_target_memcpy(&result, p, 8, 0, 0, host, device); // FINDS: nowait-race
  omp_target_free(p, device); // FINDS: nowait-race
#pragma omp taskwait
}

void through_the_host(void) {
  static double a[4], b[4];
#pragma omp target nowait map(from : a[0 : 1])
  a[0] = 1;
#pragma omp target map(to : a[0 : 1]) map(from : b[0 : 1]) // FINDS: nowait-race
  b[0] = a[0];
#pragma omp taskwait
}

// Whichever construct ends last copies the array back.
void shared_mappings(void) {
  static volatile double a[4], b[4];
#pragma omp target nowait map(tofrom : b)
  b[0] = 1;
#pragma omp target nowait map(tofrom : b)
  b[1] = 1;
#pragma omp target data map(tofrom : a)
  {
#pragma omp target nowait map(tofrom : a)
    a[0] = 1;
  }
  sink = a[0]; // FINDS: nowait-race
#pragma omp taskwait
  sink = a[0] + b[0] + b[1];
}

void members_are_mapped_too(void) {
  static struct { double scale, offset; } s = {2, 1};
  double result;
#pragma omp target data map(to : s)
  {
#pragma omp target nowait map(to : s.scale, s.offset) map(from : result)
    result = s.scale + s.offset;
  }
#pragma omp taskwait
#pragma omp target enter data map(to : s) nowait
#pragma omp target map(to : s.scale, s.offset) map(from : result)
  result = s.scale + s.offset;
#pragma omp taskwait
#pragma omp target exit data map(delete : s)
}

void the_same_value_is_sent_again(void) {
  double *p = mapped(), *q = mapped();
  p[0] = 1;
  for (int i = 0; i < 2; i++) {
#pragma omp target nowait map(always, to : p[0 : 1])
    q[i] = p[0];
  }
  p[1] = p[2] = 1;
#pragma omp target update to(p[1 : 2]) nowait
#pragma omp target update to(p[1 : 1])
#pragma omp target update to(p[2 : 1]) nowait depend(out : order)
#pragma omp target nowait depend(in : order)
  q[2] = p[1] + p[2];
  end(p), end(q);
}

void fetch_of_an_earlier_chunk(void) {
  double *p = mapped();
  for (int chunk = 0; chunk < size / 300; chunk++) {
#pragma omp target nowait depend(inout : order)
    p[chunk] = 1;
  }
#pragma omp target update from(p[0 : 1]) // FINDS: nowait-race
  end(p);
}

void ordered(void) {
  double *p = mapped();
  for (int step = 0; step < 3; step++) {
    p[0] = step + 1;
#pragma omp target update to(p[0 : N]) nowait depend(inout : order)
#pragma omp target nowait depend(inout : order)
    p[1] = p[0];
#pragma omp target update from(p[0 : N]) depend(inout : order)
  }
  end(p);
}

// A thread's copies land in the array while another's kernel is running.
void halves_of_two_threads(void) {
  double *p = mapped();
#pragma omp parallel num_threads(2)
  for (int step = 1; step < 40; step++) {
    int is_second = omp_get_thread_num();
    for (int i = 0; i < 50 * is_second; i++) {
      p[N - 1] += 1;
#pragma omp target update to(p[N - 1 : 1])
    }
    if (!is_second) {
#pragma omp target nowait
      p[0] += step;
    }
  }
  end(p);
}

void once_and_late(void) {
  static struct { double by; } increase = {1};
  double *p = mapped();
  for (int step = 0; step < size / 2; step++) {
#pragma omp target nowait map(to : increase) firstprivate(step)
    for (int i = 0; i < N; i++)
      p[i] += increase.by + step;
    if (step != 250) {
#pragma omp taskwait
    }
#pragma omp target update from(p[N / 2 + 7 : 1]) // FINDS: nowait-race
  }
  end(p);
}

// The kernels' arguments are always the same. They use one half while the other is copied.
void double_buffering(void) {
  double *out = mapped(), *in = mapped(), *sum = mapped();
  int *half = calloc(1, sizeof *half);
#pragma omp target data map(to : half[0 : 1])
  for (int step = 0; step < size / 4; step++) {
    int other = step % 2 * N / 2;
    *half = N / 2 - other;
#pragma omp target update to(half[0 : 1])
#pragma omp target nowait
    for (int i = 0; i < N / 2; i++)
      out[*half + i] += 1;
#pragma omp target nowait
    *sum += in[*half] + 1;
    in[other] = step;
#pragma omp target update from(out[other : N / 2]) to(in[other : N / 2])
#pragma omp taskwait
  }
  end(out), end(in), end(sum), free(half);
}

MAIN(CASE(fetch_during_kernel), CASE(send_during_kernel), CASE(halo_arrives_during_kernel),
     CASE(kernel_during_copy), CASE(unmapped_during_kernel), CASE(routines_during_kernel),
     CASE(through_the_host), CASE(shared_mappings), CASE(members_are_mapped_too),
     CASE(the_same_value_is_sent_again), CASE(fetch_of_an_earlier_chunk), CASE(ordered),
     CASE(once_and_late), CASE(double_buffering), CASE(halves_of_two_threads))
