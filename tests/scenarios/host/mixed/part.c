// Adds the compiler's release to the device's copy of the last element.
#include <omp.h>

int part(int *data, int count) {
  int device = -1;
#pragma omp target map(present, alloc : data[0 : count]) map(from : device)
  {
    data[count - 1] += __clang_major__;
    device = omp_get_device_num();
  }
  return device;
}
