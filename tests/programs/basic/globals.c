// A declare target variable is always present, and starts with its initial value.
#include "check.h"

#pragma omp begin declare target
int counter = 5;
int table[4] = {1, 2, 3, 4};
int *pointer;

static int next(void) { return ++counter; }
#pragma omp end declare target

int main(void) {
  int seen;
  counter = 100;
#pragma omp target map(from : seen) map(tofrom : counter)
  seen = next();
  CHECK(seen == 6 && counter == 100);

#pragma omp target exit data map(delete : counter)
  CHECK(is_present(&counter));
#pragma omp target update from(counter)
  CHECK_EQ(counter, 6);

  table[0] = table[2] = 30;
#pragma omp target update to(table[2 : 1])
#pragma omp target map(from : seen)
  seen = table[0] + table[2];
  CHECK_EQ(seen, 31);

  int items[2] = {8, 9};
  pointer = items;
#pragma omp target data map(pointer[0 : 2])
  {
#pragma omp target
    pointer[1] += pointer[0];
    CHECK_EQ(items[1], 9);
  }
  CHECK(pointer == items && items[1] == 17);
}
