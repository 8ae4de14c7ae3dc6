// What a kernel prints has arrived when its region ends: nothing flushes it later.
// BACKENDS: cuda
// STDOUT: region 0 of 40
// STDOUT: region 39 of 40
#include "check.h"

#include <unistd.h>

int main(void) {
  for (int region = 0; region < 40; region++) {
#pragma omp target
    printf("region %d of %s\n", region, "40");
  }
  fflush(stdout);
  _exit(0);
}
