// Kernels work on the host's own memory, mapped or not.
#include "check.h"

#pragma omp requires unified_shared_memory

int total = 1;
#pragma omp declare target(total)

int main(void) {
  int *value = malloc(sizeof *value), *seen = NULL;
  *value = 41;
#pragma omp target map(to : value[0 : 1], seen)
  {
    seen = value;
    total += (*value)++;
  }
  CHECK(seen == value && *value == 42 && total == 42);
}
