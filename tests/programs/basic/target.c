// Each map type of a target construct moves data in its own directions only.
#include "check.h"

int main(void) {
  int to = 1, from = 2, both = 3, scratch = 4, implicit = 5, on_host = 1;
  int array[3] = {1, 2, 3};
#pragma omp target map(to : to) map(from : from, on_host) map(tofrom : both) map(alloc : scratch)
  {
    on_host = omp_is_initial_device();
    scratch = to + implicit;
    from = scratch;
    both += 10;
    array[1] += array[2];
    to = implicit = -1;
  }
  CHECK_EQ(on_host, 0);
  CHECK_EQ(to, 1);
  CHECK_EQ(from, 6);
  CHECK_EQ(both, 13);
  CHECK_EQ(scratch, 4);
  CHECK_EQ(implicit, 5);
  CHECK_EQ(array[1], 5);
  CHECK(!is_present(&both) && !is_present(array));
}
