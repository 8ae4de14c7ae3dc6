// Members of one struct keep their own map types and their layout, and share one count.
#include "check.h"

struct record {
  char before[100];
  int input;
  double values[4];
  struct {
    short skipped, result;
  } inner;
  char after[100];
};

int main(void) {
  struct record r = {.input = 3, .values = {1, 2, 3, 4}, .inner = {5, 6}};
  unsigned long misalignment;
#pragma omp target map(to : r.input) map(tofrom : r.values[1 : 2])                                 \
    map(from : r.inner.result, misalignment)
  {
    misalignment = (unsigned long)&r.values[1] % _Alignof(double);
    r.values[1] *= r.input;
    r.inner.result = r.values[2] + r.input;
    r.input = -1;
  }
  CHECK_EQ(misalignment, 0);
  CHECK(r.input == 3 && r.inner.skipped == 5 && r.inner.result == 6);
  CHECK(r.values[0] == 1 && r.values[1] == 6 && r.values[2] == 3 && r.values[3] == 4);

#pragma omp target enter data map(to : r.input, r.values)
  CHECK(is_present(&r.input) && is_present(r.values));
  CHECK(!is_present(r.before) && !is_present(r.after));
#pragma omp target map(r.input, r.values)
  r.values[3] = r.input;
  CHECK(r.values[3] == 4);
#pragma omp target exit data map(from : r.input, r.values)
  CHECK(r.values[3] == 3 && !is_present(&r.input) && !is_present(r.values));
}
