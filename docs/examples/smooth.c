// Has two mapping bugs, which docs/check.md finds.
#include <stdio.h>
#include <stdlib.h>

static void smooth(const double *in, double *out, int n) {
#pragma omp target teams distribute parallel for map(to : in[1 : n - 2]) map(from : out[0 : n])
  for (int i = 1; i < n - 1; i++)
    out[i] = (in[i - 1] + in[i] + in[i + 1]) / 3;
}

int main(void) {
  int n = 1000;
  double *in = malloc(n * sizeof *in), *out = malloc(n * sizeof *out);
  for (int i = 0; i < n; i++)
    in[i] = out[i] = i;
  smooth(in, out, n);
  printf("%g\n", out[n / 2]);
}
