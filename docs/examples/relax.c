// Right, but slow: `offload profile` says why.
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  int n = 1 << 19;
  double *u = calloc(n, sizeof *u), *f = malloc(n * sizeof *f);
  for (int i = 0; i < n; i++)
    f[i] = i;

  for (int step = 0; step < 500; step++) {
#pragma omp target teams distribute parallel for map(u[0 : n], f[0 : n])
    for (int i = 0; i < n; i++)
      u[i] += 0.001 * (f[i] - u[i]);
  }
  printf("%g\n", u[n - 1]);
}
