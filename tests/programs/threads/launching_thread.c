// A kernel leaves the thread that launches it only if it has to.
// FLAGS: -lm
// CPU-ONLY
// LLVM-DIFFERS: its kernels never move
// NOT-CHECKED: the checker's kernels run in another process
#define _GNU_SOURCE
#include <math.h>
#include <unistd.h>

#include "check.h"

#pragma omp declare target(gettid)

#pragma omp begin declare target
__attribute__((noinline)) static int computes(double x) { return sin(x) < 2 ? gettid() : 0; }
__attribute__((noinline)) static int asks_its_place(void) { return omp_get_level() + gettid(); }
__attribute__((noinline)) static int asks_libomp(void) { return omp_in_final() + gettid(); }
static int compare(const void *a, const void *b) { return **(int **)a = asks_libomp(), 0; }
#pragma omp end declare target

static void check(int is_in_team) {
  int self = gettid(), thread;
#pragma omp target map(from : thread)
  thread = computes(self);
  CHECK_EQ(thread, self);

#pragma omp target map(from : thread)
  thread = asks_its_place();
  CHECK_EQ(thread, self);

#pragma omp target map(from : thread)
  thread = asks_libomp();
  CHECK_EQ(thread != self, is_in_team);

#pragma omp target teams map(from : thread)
  thread = gettid();
  CHECK_EQ(thread != self, is_in_team);

#pragma omp target map(from : thread)
  qsort((int *[]){&thread, &thread}, 2, sizeof(int *), compare);
  CHECK_EQ(thread != self, is_in_team);
}

int main(void) {
  check(0);
#pragma omp parallel num_threads(2)
  check(1);
}
