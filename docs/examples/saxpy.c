// y = a * x + y on the default device, and the sum of the result.
#include <omp.h>
#include <stdio.h>

enum { N = 1 << 20 };
static float x[N], y[N];

int main(void) {
  for (int i = 0; i < N; i++) {
    x[i] = 1;
    y[i] = 2;
  }

  int on_host = 1;
#pragma omp target map(from : on_host)
  on_host = omp_is_initial_device();

  float a = 3;
  double sum = 0;
#pragma omp target teams distribute parallel for map(to : x) map(tofrom : y) reduction(+ : sum)
  for (int i = 0; i < N; i++) {
    y[i] += a * x[i];
    sum += y[i];
  }

  if (on_host)
    printf("saxpy ran on the host, not on a device\n");
  else
    printf("saxpy ran on device %d of %d\n", omp_get_default_device(), omp_get_num_devices());
  int right = sum == 5.0 * N && y[N - 1] == 5;
  printf("the sum of y is %.0f, which is %s\n", sum, right ? "right" : "wrong");
  return on_host || !right;
}
