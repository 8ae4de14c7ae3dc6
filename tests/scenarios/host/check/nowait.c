// The host uses data that a `nowait` construct copies. A comment marks each use that is a race.
#include "cases.h"
#include "check.h"
#include <omp.h>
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

void a_task_may_tell_others_by_a_flag(void) {
  int is_done = 0;
#pragma omp parallel num_threads(2)
#pragma omp single
  {
#pragma omp target nowait map(from : a[0 : 1]) depend(out : first)
    a[0] = 1;
#pragma omp task depend(in : first) shared(is_done)
    __atomic_store_n(&is_done, 1, __ATOMIC_SEQ_CST);
    while (!__atomic_load_n(&is_done, __ATOMIC_SEQ_CST)) {
#pragma omp taskyield
    }
    sink = a[0];
  }
}

void a_task_may_tell_others_by_an_event(void) {
#pragma omp parallel num_threads(2)
#pragma omp single
  {
    omp_event_handle_t event;
#pragma omp task detach(event) depend(out : second)
    sink = 0;
#pragma omp target nowait map(from : a[0 : 1]) depend(out : first)
    a[0] = 1;
#pragma omp task depend(in : first) firstprivate(event)
    omp_fulfill_event(event);
#pragma omp taskwait depend(in : second)
    sink = a[0];
  }
}

void a_dependent_construct_tells_nobody(void) {
#pragma omp target nowait map(from : a[0 : 1]) depend(out : first)
  a[0] = 1;
#pragma omp target nowait map(from : b[0 : 1]) depend(in : first)
  b[0] = 1;
  sink = a[0]; // FINDS: nowait-race
#pragma omp taskwait
}

void only_the_later_copy_is_awaited(void) {
#pragma omp target nowait map(to : b) map(from : a[0 : 1]) depend(out : first)
  a[0] = b[0];
#pragma omp target nowait map(to : b) map(from : a[1 : 1]) depend(out : second)
  a[1] = b[0];
#pragma omp taskwait depend(in : second)
  b[0]++; // FINDS: nowait-race
#pragma omp taskwait
}

// Each task comes after every other one before it, which is more than the checker lists one by one.
void two_long_chains(void) {
  int chains[2];
  for (int step = 0; step < 150; step++) {
#pragma omp target nowait map(from : a[step % 2 : 1]) depend(inout : chains[step % 2])
    a[step % 2] = step;
  }
#pragma omp taskwait depend(in : chains[0])
  sink = a[0];
  sink = a[1]; // FINDS: nowait-race
#pragma omp taskwait
}

void asynchronous_routines(void) {
  int device = omp_get_default_device(), host = omp_get_initial_device();
  void *p = omp_target_alloc(16, device), *q = omp_target_alloc(16, device + 1);
  omp_target_memcpy_async(p, (void *)b, 16, 0, 0, device, host, 0, NULL);
  b[2] = b[1];
  b[1] = 1; // FINDS: nowait-race
#pragma omp taskwait
  omp_target_memcpy_async((void *)a, p, 16, 0, 0, host, device, 0, NULL);
  omp_target_memcpy_async(q, p, 16, 0, 0, device + 1, device, 0, NULL);
  sink = a[1]; // FINDS: nowait-race
#pragma omp taskwait
#pragma omp task
  omp_target_memcpy((void *)a, p, 16, 0, 0, host, device);
#pragma omp taskwait
  b[0] = a[0];
  omp_target_free(p, device), omp_target_free(q, device + 1);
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
     CASE(dependences), CASE(a_task_may_tell_others_by_a_flag),
     CASE(a_task_may_tell_others_by_an_event), CASE(a_dependent_construct_tells_nobody),
     CASE(only_the_later_copy_is_awaited), CASE(two_long_chains), CASE(asynchronous_routines),
     CASE(waits_with_dependences), CASE(grandchildren), CASE(in_a_team),
     CASE(a_thread_waits_at_its_end))
