// What libomp does with a nowait region's task still happens once, however long the region is in flight.
// RUN: objects
// RUN: OMP_CANCELLATION=true cancelled
// NO-LAUNCH
#include "check.h"

#include <atomic>

static std::atomic<int> live_objects;

struct Counted {
  int value = 3;
  Counted() { count(1); }
  Counted(const Counted &) { count(1); }
  ~Counted() { count(-1); }
  static void count(int change) {
#if !defined(__NVPTX__) && !defined(__AMDGCN__)
    if (omp_is_initial_device())
      live_objects += change;
#endif
  }
};

int main(int argc, char **argv) {
  int results[20] = {};
  if (is_case(argc, argv, "objects")) {
    Counted object;
    for (int &result : results) {
#pragma omp target nowait firstprivate(object) map(result)
      result = object.value + !omp_is_initial_device();
    }
#pragma omp taskwait
    CHECK_EQ(live_objects, 1);
    for (int result : results)
      CHECK_EQ(result, 4);
    return 0;
  }
#pragma omp parallel num_threads(2)
#pragma omp single
#pragma omp taskgroup
  {
    for (int *result = results; result < results + 20; result++) {
#pragma omp target nowait map(result[0 : 1])
      *result = 1;
    }
#pragma omp task
    {
#pragma omp cancel taskgroup
    }
  }
  for (int &result : results)
    CHECK(!is_present(&result));
}
