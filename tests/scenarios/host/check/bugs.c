// One mapping mistake in each function. The comment above it says what `offload check` finds:
// the severity, the kind, the variable (or -), and words of the advice.
#include "cases.h"
#include <omp.h>
#include <stdlib.h>
#include <sys/mman.h>

// Sizes that the optimiser cannot see, and a place for results that it cannot drop.
volatile int small = 10, large = 1 << 20;
volatile double sink;

static double *ones(int n) {
  double *values = malloc(n * sizeof *values);
  for (int i = 0; i < n; i++)
    values[i] = 1;
  return values;
}

struct vector {
  int n;
  double *data;
};

struct triple {
  double a, b, c;
};

// FINDS: error host-memory p map(tofrom: p[0:N])
void unmapped_pointer(void) {
  double *p = ones(small);
#pragma omp target
  p[3] = 2;
}

// FINDS: error host-memory p map(tofrom: p[0:N])
void stack_neighbour(void) {
  int x = 1, y = 2, *p = &y;
#pragma omp target map(tofrom : x)
  x += *p;
  sink = x;
}

// FINDS: error host-memory v v.MEMBER[0:N]
void shallow_copy(void) {
  struct vector v = {small, ones(small)};
#pragma omp target teams distribute parallel for map(tofrom : v)
  for (int i = 0; i < v.n; i++)
    v.data[i] = i;
}

// FINDS: error host-memory p use_device_ptr
void host_pointer_as_device_pointer(void) {
  double *p = ones(small);
#pragma omp target is_device_ptr(p)
  p[0] = 2;
}

// FINDS: error device-memory - omp_target_memcpy
void host_reads_allocation(void) {
  double *d = omp_target_alloc(80, 0);
  sink = d[1];
}

// FINDS: error device-memory p[0:10] target update from(p[0:10])
void host_writes_copy(void) {
  double *p = ones(small);
#pragma omp target data map(tofrom : p[0 : 10]) use_device_ptr(p)
  p[0] = 2;
}

// FINDS: error wrong-device - device(0)
void other_device(void) {
  double *d = omp_target_alloc(80, 0);
#pragma omp target device(1) is_device_ptr(d)
  d[0] = 2;
}

// FINDS: error out-of-bounds p[0:n] widen the section
void writes_one_past(void) {
  int n = small;
  double *p = ones(n + 1);
#pragma omp target map(tofrom : p[0 : n])
  for (int i = 0; i <= n; i++)
    p[i] = i;
}

// FINDS: error out-of-bounds p[0:n] widen the section
void reads_one_past(void) {
  int n = large + 3;
  double *p = ones(n + 1), sum = 0;
#pragma omp target teams distribute parallel for map(to : p[0 : n]) reduction(+ : sum)
  for (int i = 0; i < n; i++)
    sum += p[i + 1];
  sink = sum;
}

// FINDS: error out-of-bounds p[1:n] widen the section
void reads_one_before(void) {
  int n = small;
  double *p = ones(n + 1), sum = 0;
#pragma omp target map(to : p[1 : n]) map(tofrom : sum)
  for (int i = 1; i <= n; i++)
    sum += p[i - 1];
  sink = sum;
}

// FINDS: error out-of-bounds text[0:n] widen the section
void one_byte_past(void) {
  int n = small + 3, last = 0;
  char *text = calloc(32, 1);
#pragma omp target map(to : text[0 : n]) map(from : last)
  last = text[n];
  sink = last;
}

// FINDS: error out-of-bounds p[0:n] widen the section
void memcpy_reads_past(void) {
  int n = 10 * small;
  double *p = ones(n + 1), *q = ones(n + 1);
#pragma omp target map(to : p[0 : n]) map(from : q[0 : n + 1])
  memcpy(q, p, (n + 1) * sizeof *p);
}

// FINDS: error out-of-bounds p[n:n] widen the section
void far_before(void) {
  int n = large;
  double *p = ones(2 * n);
#pragma omp target map(tofrom : p[n : n])
  p[0] = 2;
}

// FINDS: error out-of-bounds p[0:n] widen the section
void late_overrun(void) {
  int n = 40 * small;
  double *p = ones(n + 1);
#pragma omp target data map(tofrom : p[0 : n])
  for (int step = 1; step <= 1000; step++) {
#pragma omp target
    for (int i = 0; i < n + step / 1000; i++)
      p[i] = step;
  }
}

// FINDS: error out-of-bounds s members
void member_outside(void) {
  struct triple s = {1, 2, 3};
#pragma omp target map(tofrom : s.a, s.b)
  s.a = s.b + (&s.b)[small - 9];
  sink = s.a;
}

// FINDS: error out-of-bounds - in bytes
void copy_overruns(void) {
  double *d = omp_target_alloc(10, 0);
  omp_target_memcpy(d, ones(small), 80, 0, 0, 0, omp_get_initial_device());
}

// FINDS: error use-after-free - omp_target_free
void use_after_free(void) {
  double *d = omp_target_alloc(80, 0);
#pragma omp target is_device_ptr(d)
  d[0] = 1;
  omp_target_free(d, 0);
#pragma omp target is_device_ptr(d)
  d[0] = 2;
}

// FINDS: error use-after-free p[0:10] keep it mapped
void use_after_unmap(void) {
  double *p = ones(small), *d;
#pragma omp target data map(to : p[0 : 10]) use_device_ptr(p)
  d = p;
#pragma omp target is_device_ptr(d)
  d[0] = 2;
}

// FINDS: error invalid-free - free it once
void double_free(void) {
  double *d = omp_target_alloc(80, 0);
  omp_target_free(d, 0);
  omp_target_free(d, 0);
}

// FINDS: note freed-while-mapped p[0:10] map(delete: p[0:10])
void freed_while_mapped(void) {
  double *p = ones(small);
#pragma omp target enter data map(to : p[0 : 10])
  free(p);
#pragma omp target exit data map(delete : p[0 : 10])
  sink = 0;
}

// FINDS: error freed-while-mapped p[0:10] free it after
void copied_back_after_free(void) {
  double *p = ones(small);
#pragma omp target data map(tofrom : p[0 : 10])
  free(p);
}

// FINDS: error uninitialized p[0:n] map(tofrom: p[0:n])
void from_for_tofrom(void) {
  int n = large;
  double *p = ones(n);
#pragma omp target teams distribute parallel for map(from : p[0 : n])
  for (int i = 0; i < n; i++)
    p[i] += i;
}

// FINDS: error uninitialized x map(to: x)
void alloc_for_to(void) {
  int x = small, y = 0;
#pragma omp target map(alloc : x) map(from : y)
  y = x + 1;
  sink = y;
}

// FINDS: error uninitialized p[0:n] map(to: p[0:n])
void reads_the_unwritten_element(void) {
  int n = small;
  double *p = ones(n), last = 0;
#pragma omp target data map(alloc : p[0 : n])
  {
#pragma omp target
    for (int i = 0; i < n - 1; i++)
      p[i] = i;
#pragma omp target map(from : last)
    last = 2 * p[n - 1];
  }
  sink = last;
}

// FINDS: error uninitialized s other members
void member_between(void) {
  struct triple s = {1, 2, 3};
#pragma omp target map(tofrom : s.a, s.c)
  s.a = s.c + (&s.a)[small - 9];
  sink = s.a;
}

// FINDS: warning uninitialized p[0:n] map(tofrom: p[0:n])
void partly_written(void) {
  int n = small;
  double *p = ones(n);
#pragma omp target map(from : p[0 : n])
  for (int i = 1; i < n; i++)
    p[i] = i;
}

// FINDS: warning stale-copy p[0:n] target update to(p[0:n])
void stale_array(void) {
  int n = large;
  double *p = ones(n), sum = 0;
#pragma omp target data map(to : p[0 : n])
  for (int step = 0; step < 4; step++) {
    p[n / 2] = step + 1;
#pragma omp target teams distribute parallel for map(to : p[0 : n]) reduction(+ : sum)
    for (int i = 0; i < n; i++)
      sum += p[i];
  }
  sink = sum;
}

int scale = 1;
#pragma omp declare target(scale)

// FINDS: warning stale-copy scale target update to(scale)
void stale_variable(void) {
  int result = 0;
  scale = small;
#pragma omp target teams num_teams(1) map(from : result)
  result = scale;
  sink = result;
}

// FINDS: warning lost-result p[0:n] map(tofrom: p[0:n])
void to_for_tofrom(void) {
  int n = small;
  double *p = ones(n);
#pragma omp target map(to : p[0 : n])
  p[n - 1] = 2;
}

// FINDS: note leak p[0:10] exit data
// FINDS: note leak - omp_target_free
void leaks(void) {
  for (int i = 0; i < 3; i++) {
    double *p = ones(small);
#pragma omp target enter data map(to : p[0 : 10])
    sink = omp_target_alloc(100, 0) != NULL;
  }
}

// FINDS: error host-memory rows[0:2] map(to: rows[i][0:N])
void array_of_pointers(void) {
  double **rows = malloc(2 * sizeof *rows);
  rows[0] = ones(small), rows[1] = ones(small);
#pragma omp target map(to : rows[0 : 2])
  rows[1][3] = 2;
}

// FINDS: error out-of-bounds p[1:n] counts elements
void section_past_allocation(void) {
  int n = 100 * small;
  double *p = calloc(n, sizeof *p);
#pragma omp target map(tofrom : p[1 : n])
  p[1] = 2;
}

// FINDS: error out-of-bounds p[0:bytes] counts elements
void section_in_bytes(void) {
  int bytes = small * sizeof(double);
  double *p = ones(small);
#pragma omp target map(from : p[0 : bytes])
  p[0] = 2;
}

// FINDS: error out-of-bounds p[0:8192] counts elements
void section_past_pages(void) {
  // So far from the others that nothing is put behind it.
  char *p = mmap((void *)(1L << 32), 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
#pragma omp target enter data map(to : p[0 : 8192])
}

// FINDS: warning stale-copy p[0:n] target update to(p[0:n])
void stale_boundary(void) {
  int n = small;
  double *p = ones(n);
#pragma omp target data map(tofrom : p[0 : n])
  for (int step = 0; step < 2; step++) {
#pragma omp target teams distribute parallel for
    for (int i = 0; i < n; i++)
      p[i] += 1;
    p[0] = 100;
  }
}

// FINDS: warning lost-result p[0:n] target update from(p[0:n])
void update_in_the_wrong_direction(void) {
  int n = small;
  double *p = ones(n);
#pragma omp target data map(tofrom : p[0 : n])
  {
#pragma omp target
    p[3] *= 2;
#pragma omp target update to(p[0 : n])
  }
}

// FINDS: warning lost-result p[0:n] map(from: p[0:n])
void result_left_at_exit(void) {
  int n = small;
  double *p = ones(n);
#pragma omp target enter data map(to : p[0 : n])
#pragma omp target
  p[3] *= 2;
}

MAIN(CASE(unmapped_pointer), CASE(stack_neighbour), CASE(shallow_copy),
     CASE(host_pointer_as_device_pointer), CASE(host_reads_allocation), CASE(host_writes_copy),
     CASE(other_device), CASE(writes_one_past), CASE(reads_one_past), CASE(reads_one_before),
     CASE(one_byte_past), CASE(memcpy_reads_past), CASE(far_before), CASE(late_overrun),
     CASE(member_outside), CASE(copy_overruns), CASE(use_after_free), CASE(use_after_unmap),
     CASE(double_free), CASE(freed_while_mapped), CASE(copied_back_after_free),
     CASE(from_for_tofrom), CASE(alloc_for_to), CASE(reads_the_unwritten_element),
     CASE(member_between), CASE(partly_written), CASE(stale_array), CASE(stale_variable),
     CASE(to_for_tofrom), CASE(leaks),
     CASE(array_of_pointers),
     CASE(section_past_allocation), CASE(section_in_bytes), CASE(section_past_pages),
     CASE(stale_boundary),
     CASE(update_in_the_wrong_direction), CASE(result_left_at_exit))
