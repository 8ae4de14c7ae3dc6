// Sixteen threads run their first regions at once, each on every device.
#include "usage.h"

enum { THREADS = 16, DEVICES = 2 };
static pthread_barrier_t start;
int visits;
#pragma omp declare target(visits)

static void *visit_all(void *number) {
  pthread_barrier_wait(&start);
  for (int i = 0; i < DEVICES; i++) {
#pragma omp target device(((long)number + i) % DEVICES)
#pragma omp atomic
    visits++;
  }
  return NULL;
}

int main(void) {
  pthread_barrier_init(&start, NULL, THREADS);
  run_threads(THREADS, visit_all);
  CHECK_EQ(visits, 0);
  for (int device = 0; device < DEVICES; device++) {
#pragma omp target update from(visits) device(device)
    CHECK_EQ(visits, THREADS);
  }
}
