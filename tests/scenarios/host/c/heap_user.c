// Doubles an array on the heap in a kernel. With an argument, the kernel writes past the mapping.
#include "check.h"

int main(int argc, char **argv) {
  int *numbers = calloc(101, sizeof *numbers), on_host = 1, count = 100 + (argc > 1);
  numbers[99] = 21;
#pragma omp target map(numbers[0 : 100]) map(from : on_host)
  {
    on_host = omp_is_initial_device();
    for (int i = 0; i < count; i++)
      numbers[i] *= 2;
  }
  CHECK(!on_host);
  printf("%d\n", numbers[99]);
  free(numbers);
}
