// The tasks that `main` leaves unfinished are complete before the first exit handler runs.
// LLVM-DIFFERS: it waits only after the exit handlers
// RUN: returns
// RUN: exits
// RUN: nested
// RUN: OMP_CANCELLATION=true nested
// RUN: late
#include "usage.h"

static int first, second;

static void check_results(void) {
  if (first != 1 || second != 2)
    _exit(1);
}

static void start_tasks(void) {
#pragma omp target nowait map(first) depend(out : first)
  for (double end = omp_get_wtime() + 0.05; omp_get_wtime() < end || !first;)
    first = 1;
#pragma omp task depend(inout : first)
  second = first;
#pragma omp target nowait map(second) depend(in : first)
  second++;
}

// At exit no region is unfinished, but a task that will start one is ready.
static void start_task_and_rest(void) {
#pragma omp target nowait map(first) depend(out : first)
  for (double end = omp_get_wtime() + 0.05; omp_get_wtime() < end || !first;)
    first = 1;
#pragma omp task depend(in : first)
  {
#pragma omp target nowait map(second)
    second = 2;
  }
  usleep(300000);
}

int main(int argc, char **argv) {
  if (is_case(argc, argv, "late")) {
    start_task_and_rest();
  } else if (is_case(argc, argv, "nested")) {
#pragma omp task
    start_tasks();
  } else {
    start_tasks();
  }
  atexit(check_results);
  if (is_case(argc, argv, "exits"))
    exit(0);
}
