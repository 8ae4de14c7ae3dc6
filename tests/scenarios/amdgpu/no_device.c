// With no usable GPU there is no device, and a region runs on the host.
#include "check.h"

int main(void) {
  int on_host = 0;
#pragma omp target map(on_host)
  on_host = omp_is_initial_device();
  CHECK(on_host && omp_get_num_devices() == 0);
}
