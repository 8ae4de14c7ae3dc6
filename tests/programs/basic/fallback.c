// OMP_TARGET_OFFLOAD, the if clause and the device number decide where a region runs.
// CPU-ONLY
// RUN: OMP_TARGET_OFFLOAD= device
// RUN: OMP_TARGET_OFFLOAD=default device
// RUN: OMP_TARGET_OFFLOAD=MANDATORY device
// RUN: OMP_TARGET_OFFLOAD=disabled host
// NO-LAUNCH
// RUN: OMP_TARGET_OFFLOAD=Disabled host
// NO-LAUNCH
// RUN: OMP_TARGET_OFFLOAD= OMP_DEFAULT_DEVICE=4 host
// NO-LAUNCH
// RUN: OMP_TARGET_OFFLOAD= OFFLOAD_HOST_DEVICES=0 host
// NO-LAUNCH
// LLVM-DIFFERS: it always has four devices
#include "check.h"

int main(int argc, char **argv) {
  // A region on the host writes the original, whatever its map type.
  int ran_on_host = 0;
#pragma omp target data map(to : ran_on_host)
  {
#pragma omp target map(to : ran_on_host)
    ran_on_host = 1;
  }
  CHECK_EQ(ran_on_host, is_case(argc, argv, "host"));

  int on_host = 0;
#pragma omp target map(to : on_host) if (argc < 0)
  on_host++;
#pragma omp target map(to : on_host) device(omp_get_initial_device())
  on_host++;
  CHECK_EQ(on_host, 2);
}
