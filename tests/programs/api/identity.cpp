// Each device knows its number, also in threads that a kernel starts, and has a UID of its own.
// COMPILERS: clang-22 clang-23
// CPU-ONLY
// LLVM-DIFFERS: a kernel gets the host's number
// NOT-CHECKED: it expects a CPU device to reach host memory
#include "check.h"

static void kernel_knows_its_device(int device) {
  int number = -1, wrong_threads = 0;
#pragma omp target device(device) map(from : number) map(tofrom : wrong_threads)
  {
    number = omp_get_device_num();
#pragma omp parallel num_threads(3) reduction(+ : wrong_threads)
    wrong_threads += omp_get_device_num() != number || omp_is_initial_device();
  }
  CHECK_EQ(number, device);
  CHECK_EQ(wrong_threads, 0);
  CHECK(omp_is_initial_device() && omp_get_device_num() == omp_get_initial_device());
}

int main() {
  int host = omp_get_initial_device(), variable = 0;
  CHECK(host > 1);
  for (int device = 0; device <= host; device++) {
    if (device != host)
      kernel_knows_its_device(device);
    CHECK_EQ(omp_get_device_from_uid(omp_get_uid_from_device(device)), device);
    CHECK(omp_target_is_accessible(&variable, sizeof variable, device));
  }
  CHECK_EQ(omp_get_device_from_uid("no such device"), omp_invalid_device);
}
