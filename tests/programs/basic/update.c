// target update moves exactly the section named, and ignores data that is not mapped.
#include "check.h"

int main(void) {
  int values[8] = {0}, seen[8], unmapped = 7;
#pragma omp target data map(to : values)
  {
    for (int i = 0; i < 8; i++)
      values[i] = 1;
#pragma omp target update to(values[2 : 3], unmapped)
#pragma omp target update to(values) if (0)
#pragma omp target map(from : seen)
    for (int i = 0; i < 8; i++) {
      seen[i] = values[i];
      values[i] = 2;
    }
#pragma omp target update from(values[6 : 2], unmapped)
  }
  for (int i = 0; i < 8; i++) {
    CHECK_EQ(seen[i], i >= 2 && i < 5);
    CHECK_EQ(values[i], i >= 6 ? 2 : 1);
  }
  CHECK_EQ(unmapped, 7);
  CHECK(!is_present(&unmapped));
}
