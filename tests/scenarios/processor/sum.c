// Sums an array in teams, and prints from the device. With an argument it reads past the mapping.
#include "check.h"

int main(int argc, char **argv) {
  int numbers[101], *mapped = numbers, count = 100 + (argc > 1), sum = 0, on_host = 1;
  for (int i = 0; i <= 100; i++)
    numbers[i] = i;
#pragma omp target teams distribute parallel for num_teams(2) map(to : mapped[0 : 100]) reduction(+ : sum)
  for (int i = 0; i < count; i++)
    sum += mapped[i];
#pragma omp target map(from : on_host)
  {
    on_host = omp_is_initial_device();
#ifndef __AMDGPU__
    printf("sum %d of %d is %.1f each\n", sum, count, (double)sum / count);
#endif
  }
  CHECK(!on_host);
  printf("host sum %d\n", sum);
}
