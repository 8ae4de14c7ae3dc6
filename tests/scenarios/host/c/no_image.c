// Linked against the runtime, but with no device code.
#include "check.h"

int main(void) {
  CHECK_EQ(omp_get_num_devices(), 0);
  CHECK(omp_target_is_present(stdout, omp_get_initial_device()));
}
