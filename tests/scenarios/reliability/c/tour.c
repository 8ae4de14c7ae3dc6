// Makes the runtime use most of a plugin. It prints "right", or exits with 3 when a routine reports
// a failure, or with 4 if it lacks devices. A wrong value, or a region on the host, gives 1.
#include "usage.h"

#define OR_GIVE_UP(succeeded) ((succeeded) ? (void)0 : exit(3))

enum { SMALL = 16, LARGE = 1 << 17 };
static int small[SMALL], large[LARGE];
int offset = 5;
#pragma omp declare target(offset)

static void use_constructs(void) {
  offset = 7;
#pragma omp target update to(offset)
#pragma omp target data map(small, large)
  {
    // The current data is on the device after the first of these.
    for (int turn = 0; turn < 2; turn++) {
#pragma omp target
      large[LARGE - 1] += small[1] += omp_is_initial_device() ? 1000 : offset;
    }
#pragma omp target update from(small[1 : 1])
    CHECK_EQ(small[1], 14);
  }
  CHECK_EQ(large[LARGE - 1], 21);
}

static void use_routines(void) {
  int host = omp_get_initial_device(), result = 0;
  void *first = omp_target_alloc(80 * MIB, 0);
  OR_GIVE_UP(first);
  void *second = omp_target_alloc(sizeof result, 1);
  OR_GIVE_UP(second);
  OR_GIVE_UP(omp_target_memcpy(first, &small[1], sizeof result, 0, 0, 0, host) == 0);
  OR_GIVE_UP(omp_target_memcpy(second, first, sizeof result, 0, 0, 1, 0) == 0);
  OR_GIVE_UP(omp_target_memcpy(&result, second, sizeof result, 0, 0, host, 1) == 0);
  CHECK_EQ(result, 14);
  omp_target_free(first, 0);
  omp_target_free(second, 1);
}

int main(void) {
  if (omp_get_num_devices() < 2)
    return 4;
  use_constructs();
  use_routines();
  puts("right");
}
