// Each CPU device has its own memory and its own copy of the program's globals.
// CPU-ONLY
// RUN: 4
// RUN: OFFLOAD_HOST_DEVICES=7 7
// LLVM-DIFFERS: it always has four
// RUN: "OFFLOAD_HOST_DEVICES= 1 " 1
// LLVM-DIFFERS: it always has four
#include "check.h"

int global = 100;
#pragma omp declare target(global)

int main(int argc, char **argv) {
  int devices = omp_get_num_devices();
  CHECK_EQ(devices, atoi(argv[1]));
  CHECK_EQ(omp_get_initial_device(), devices);

  int value;
  for (int d = 0; d < devices; d++) {
    CHECK(!omp_target_is_present(&value, d));
    value = 10 * d;
#pragma omp target enter data map(to : value) device(d)
#pragma omp target map(value) device(d)
    global += ++value;
  }
  CHECK_EQ(global, 100);

  for (int d = 0; d < devices; d++) {
    omp_set_default_device(d);
#pragma omp target update from(global)
#pragma omp target exit data map(from : value)
    CHECK_EQ(value, 10 * d + 1);
    CHECK_EQ(global, 100 + value);
  }
}
