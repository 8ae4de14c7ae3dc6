// A library whose kernel needs libomp and libm.
#include <math.h>
#include <omp.h>

int sum_cube_roots(int count) {
  double sum = 0;
#pragma omp target parallel for reduction(+ : sum)
  for (int i = 0; i < count; i++)
    sum += omp_is_initial_device() ? 0 : cbrt(i * i * i);
  return lround(sum);
}
