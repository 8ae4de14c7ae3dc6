// Is linked against the runtime alone. With an argument it asks for a task, which needs libomp.
#include "check.h"

int main(int argc, char **argv) {
  int from = 1, to = 0, host = omp_get_initial_device();
  CHECK_EQ(omp_target_memcpy(&to, &from, sizeof to, 0, 0, host, host), 0);
  CHECK_EQ(to, 1);
  static int source, destination;
  if (argc > 1)
    CHECK_EQ(omp_target_memcpy_async(&destination, &source, 4, 0, 0, host, host, 0, NULL), 0);
}
