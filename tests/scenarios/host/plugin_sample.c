// What `offload plugin-test` likes in a program: a variable, and kernels with few and many arguments.
#include "check.h"
#include <omp.h>

int counter = 5;
#pragma omp declare target(counter)

int main(void) {
  int on_host = 1;
#pragma omp target map(from : on_host)
  on_host = omp_is_initial_device();
  CHECK(!on_host);

  long a = 1, b = 2, c = 3, d = 4, e = 5, f = 6, g = 7, h = 8, digits = 0;
#pragma omp target map(from : digits)
  {
    digits = ((((((a * 10 + b) * 10 + c) * 10 + d) * 10 + e) * 10 + f) * 10 + g) * 10 + h;
    counter++;
  }
  CHECK_EQ(digits, 12345678);
  CHECK_EQ(counter, 5);
#pragma omp target update from(counter)
  CHECK_EQ(counter, 6);
}
