// A nowait kernel that needs a thread of its own, as one with tasks does, runs even while every helper
// thread is busy with such a kernel. Of the three helpers that are asked for here, two run tasks.
// CPU-ONLY
// ENV: LIBOMP_NUM_HIDDEN_HELPER_THREADS=3
#include "check.h"

enum { REGIONS = 64 };

int main(void) {
  int on_device[REGIONS] = {0};
  for (int i = 0; i < REGIONS; i++) {
#pragma omp target nowait map(on_device[i : 1])
#pragma omp parallel num_threads(2)
#pragma omp single
#pragma omp task
    on_device[i] = !omp_is_initial_device();
  }
#pragma omp taskwait
  for (int i = 0; i < REGIONS; i++)
    CHECK(on_device[i]);
}
