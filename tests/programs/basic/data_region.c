// Inside a data region, target constructs use the device's copy and move nothing.
#include "check.h"

enum { N = 1000 };

int main(void) {
  int input[N], output[N], scratch[N];
  for (int i = 0; i < N; i++)
    input[i] = i, output[i] = scratch[i] = -1;

#pragma omp target data map(to : input) map(from : output) map(alloc : scratch)
  {
    CHECK(is_present(input) && is_present(&input[N - 1]));
    memset(input, 0, sizeof input);
#pragma omp target
    for (int i = 0; i < N; i++)
      scratch[i] = 2 * input[i];
#pragma omp target teams distribute parallel for
    for (int i = 0; i < N; i++)
      output[i] = scratch[i] + 1;
    CHECK_EQ(output[1], -1);
  }

  CHECK(!is_present(input) && !is_present(output) && !is_present(scratch));
  for (int i = 0; i < N; i++) {
    CHECK_EQ(output[i], 2 * i + 1);
    CHECK_EQ(scratch[i], -1);
  }
}
