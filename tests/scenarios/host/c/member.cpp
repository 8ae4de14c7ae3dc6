// clang maps a member that is a pointer along with its section.
#include "check.h"

struct Field {
  double *values;
  void step() {
#pragma omp target map(values[0 : 1000])
    values[0] = !omp_is_initial_device();
  }
};

int main() {
  static double values[1000];
  for (int step = 0; step < 5; step++)
    Field{values}.step();
  CHECK(values[0] == 1);
}
