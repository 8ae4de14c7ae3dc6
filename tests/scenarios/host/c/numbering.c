// Prints the number of devices, and allocates on the one that its argument names, if any.
#include "check.h"

// Gives the program an image.
void never_called(void) {
#pragma omp target
  {}
}

int main(int argc, char **argv) {
  printf("%d devices\n", omp_get_num_devices());
  if (argc > 1)
    CHECK(omp_target_alloc(8, atoi(argv[1])));
}
