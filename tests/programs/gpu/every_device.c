// Each device has its own kernels and variables, and data passes from each to the next.
#include "check.h"

#if defined(__NVPTX__) || defined(__AMDGPU__)
#define ON_GPU 1
#else
#define ON_GPU 0
#endif

int calls = 100;
#pragma omp declare target(calls)

enum { LENGTH = 1 << 19 };
static int values[LENGTH];

int main(void) {
  int devices = omp_get_num_devices(), previous_device = omp_get_initial_device();
  int *previous = values;
  for (int device = 0; device < devices; device++) {
    int *here = omp_target_alloc(sizeof values, device), number = device, count;
    CHECK_EQ(omp_target_memcpy(here, previous, sizeof values, 0, 0, device, previous_device), 0);
#pragma omp target teams distribute parallel for device(device) is_device_ptr(here)
    for (int i = 0; i < LENGTH; i++)
      here[i] += i;
#pragma omp target device(device) map(number) map(from : count)
    {
      count = ++calls;
      if (ON_GPU)
        number = omp_get_device_num();
    }
    CHECK_EQ(count, 101);
    CHECK_EQ(number, device);
    if (previous != values)
      omp_target_free(previous, previous_device);
    previous = here;
    previous_device = device;
  }
  CHECK_EQ(omp_target_memcpy(values, previous, sizeof values, 0, 0, devices, previous_device), 0);
  for (int i = 0; i < LENGTH; i++)
    CHECK_EQ(values[i], (long)i * devices);
  omp_target_free(previous, previous_device);
}
