// Sections stay mapped from enter data to exit data, and keep their offset from the base.
#include "check.h"

static void add_one(int *values, int first, int count) {
#pragma omp target map(values[first : count])
  for (int i = first; i < first + count; i++)
    values[i]++;
}

int main(void) {
  // From a few bytes to many pages, twice over so that device memory is reused.
  for (int round = 0; round < 2; round++) {
    for (int count = 4; count < 5000000; count *= 16) {
      int *values = malloc((count + 20) * sizeof *values);
      for (int i = 0; i < count + 20; i++)
        values[i] = i + round;

#pragma omp target enter data map(to : values[10 : count])
      CHECK(!is_present(&values[9]) && is_present(&values[10]) && is_present(&values[9 + count]));
      add_one(values, 10, count);
      add_one(values, 12, 2);
      CHECK_EQ(values[12], 12 + round);
#pragma omp target exit data map(from : values[10 : count])

      CHECK(!is_present(&values[10]));
      for (int i = 0; i < count + 20; i++)
        CHECK_EQ(values[i], i + round + (i >= 10 && i < 10 + count) + (i == 12 || i == 13));
      free(values);
    }
  }
}
