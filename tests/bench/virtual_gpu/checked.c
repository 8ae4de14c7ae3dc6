// Kernels for measuring the cost of `offload check --virtual-gpu`. The arguments are the kernel, and
// the number of doubles in each of its arrays.
#include "check.h"
#include <math.h>
#include <stdlib.h>

int main(int argc, char **argv) {
  int n = atoi(argv[2]), side = sqrt(n);
  double *x = malloc(n * sizeof(double)), *y = calloc(n, sizeof(double)), sum = 0;
  for (int i = 0; i < n; i++)
    x[i] = 1;
  if (is_case(argc, argv, "update")) {
#pragma omp target teams distribute parallel for map(tofrom : x[0:n])
    for (int i = 0; i < n; i++)
      x[i] *= 2;
    CHECK_EQ(x[n - 1], 2);
  } else if (is_case(argc, argv, "reduce")) {
#pragma omp target teams distribute parallel for reduction(+ : sum) map(to : x[0:n])
    for (int i = 0; i < n; i++)
      sum += x[i];
    CHECK_EQ(sum, n);
  } else if (is_case(argc, argv, "stencil")) {
#pragma omp target teams distribute parallel for collapse(2) map(to : x[0:n]) map(tofrom : y[0:n])
    for (int i = 1; i < side - 1; i++)
      for (int j = 1; j < side - 1; j++) {
        int at = i * side + j;
        y[at] = x[at] + x[at - 1] + x[at + 1] + x[at - side] + x[at + side];
      }
    CHECK_EQ(y[side + 1], 5);
  } else {
#pragma omp target teams distribute parallel for collapse(2) map(to : x[0:n]) map(tofrom : y[0:n])
    for (int i = 0; i < side; i++)
      for (int j = 0; j < side; j++) {
        double product = 0;
        for (int k = 0; k < side; k++)
          product += x[i * side + k] * x[k * side + j];
        y[i * side + j] = product;
      }
    CHECK_EQ(y[side + 1], side);
  }
}
