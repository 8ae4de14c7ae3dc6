// The host uses data that a `nowait` construct copies. A comment marks each use that is a race.
#include "cases.h"
#include "check.h"
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

volatile double sink;
static volatile double a[64], b[64];
static int first, second;

void time_does_not_synchronise(void) {
#pragma omp target nowait map(from : a[0 : 1]) map(to : b[0 : 2])
  a[0] = b[0];
  usleep(20000);
  sink = b[1] + a[1];
  b[2] = 1;
  b[1] = 1; // FINDS: nowait-race
  sink = a[0]; // FINDS: nowait-race
#pragma omp taskwait
  b[0] = a[0];
}

void resident_data_is_not_copied(void) {
#pragma omp target data map(to : b)
  {
#pragma omp target nowait map(to : b) map(from : a[0 : 1])
    a[0] = b[0];
    b[1]++;
#pragma omp taskwait
#pragma omp target update to(b) nowait
    b[1]++; // FINDS: nowait-race
#pragma omp taskwait
  }
}

void freed_too_early(void) {
  double *p = calloc(8, sizeof *p);
#pragma omp target nowait map(to : p[0 : 8]) map(from : a[0 : 1])
  a[0] = p[0];
  free(p); // FINDS: nowait-race
#pragma omp taskwait
}

void dependences(void) {
#pragma omp target nowait map(from : a[0 : 1]) depend(out : first)
  a[0] = 1;
#pragma omp target nowait map(from : b[0 : 1]) depend(out : second)
  b[0] = 2;
#pragma omp task depend(in : first)
  sink = a[0];
#pragma omp task depend(in : first)
  sink = b[0]; // FINDS: nowait-race
#pragma omp taskwait
}

void a_task_that_waits_does_not_wait_for_its_parent(void) {
#pragma omp target nowait map(from : a[0 : 1]) depend(out : first)
  a[0] = 1;
#pragma omp task depend(in : first)
  sink = a[0];
  sink = a[0]; // FINDS: nowait-race
#pragma omp taskwait
}

void waits_with_dependences(void) {
#pragma omp target nowait map(from : a[0 : 1]) depend(out : first)
  a[0] = 1;
#pragma omp target nowait map(from : b[0 : 1]) depend(out : second)
  b[0] = 2;
#pragma omp target nowait map(from : a[1 : 1]) depend(inout : first)
  a[1] = 3;
#pragma omp taskwait depend(in : first)
  sink = a[0] + a[1];
  sink = b[0]; // FINDS: nowait-race
#pragma omp target nowait map(from : a[0 : 1]) depend(out : first)
  a[0] = 1;
#pragma omp target depend(in : first)
  {}
  sink = a[0];
#pragma omp taskwait
}

void grandchildren(void) {
#pragma omp taskgroup
  {
#pragma omp task
    {
#pragma omp target nowait map(from : a[0 : 1], b[0 : 1])
      a[0] = b[0] = 1;
    }
#pragma omp taskwait
    sink = a[0]; // FINDS: nowait-race
  }
  sink = b[0];
}

void in_a_team(void) {
#pragma omp parallel num_threads(3)
  {
    for (int round = 0; round < 3; round++) {
#pragma omp single
#pragma omp target nowait map(from : a[0 : 1])
      a[0] = 1;
      CHECK(a[0] == 1);
#pragma omp barrier
    }
#pragma omp single nowait
    {
#pragma omp target nowait map(from : a[0 : 1], b[0 : 1])
      a[0] = b[0] = 2;
      sink = b[0]; // FINDS: nowait-race
    }
  }
  CHECK(a[0] == 2);
}

static void *start_and_end(void *unused) {
#pragma omp target nowait map(from : a[0 : 1])
  a[0] = 3;
  return NULL;
}

void a_thread_waits_at_its_end(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, start_and_end, NULL);
  pthread_join(thread, NULL);
  CHECK(a[0] == 3);
}

MAIN(CASE(time_does_not_synchronise), CASE(resident_data_is_not_copied), CASE(freed_too_early),
     CASE(dependences), CASE(a_task_that_waits_does_not_wait_for_its_parent),
     CASE(waits_with_dependences), CASE(grandchildren), CASE(in_a_team),
     CASE(a_thread_waits_at_its_end))
