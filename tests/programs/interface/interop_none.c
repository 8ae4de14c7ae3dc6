// A CPU device has no foreign runtime, so `init` gives omp_interop_none. Dependences still count.
// FLAGS: -fopenmp-version=51
// CPU-ONLY
// LLVM-DIFFERS: 19 crashes in `init`, and 22 in the queries
#include "check.h"
#include <unistd.h>

static void add_slowly(int *value) {
#pragma omp target nowait map(value[0 : 1]) depend(out : value[0])
  {
    usleep(20000);
    value[0]++;
  }
}

int main(void) {
  int value = 0, code = 0;
  omp_interop_t object = (omp_interop_t)&value;

  add_slowly(&value);
#pragma omp interop init(targetsync : object) depend(in : value)
  CHECK(object == omp_interop_none);
  CHECK_EQ(value, 1);

  CHECK_EQ(omp_get_interop_int(object, omp_ipr_device_num, &code), 0);
  CHECK_EQ(code, omp_irc_empty);
  CHECK(omp_get_interop_ptr(object, omp_ipr_targetsync, NULL) == NULL);
  CHECK(omp_get_interop_str(object, omp_ipr_fr_name, NULL) == NULL);
  CHECK(strstr(omp_get_interop_rc_desc(object, code), "omp_interop_none"));

  add_slowly(&value);
#pragma omp interop use(object) depend(in : value)
  CHECK_EQ(value, 2);

  add_slowly(&value);
#pragma omp interop destroy(object) depend(in : value)
  CHECK_EQ(value, 3);

  object = (omp_interop_t)&value;
#pragma omp interop init(target : object) device(omp_get_initial_device())
  CHECK(object == omp_interop_none);
}
