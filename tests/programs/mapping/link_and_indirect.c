// A `link` variable is on the device only while it is mapped, and a pointer to an `indirect`
// function calls the device's version.
// FLAGS: -fopenmp-version=52
#include "check.h"

int linked[4] = {1, 2, 3, 4};
#pragma omp declare target link(linked)

int offset = 100;
#pragma omp declare target enter(offset)

#pragma omp begin declare target
void bump_linked(int index) { linked[index] += 10; }
#pragma omp end declare target

#pragma omp begin declare target indirect
int add_offset(int x) { return x + offset; }
int subtract_offset(int x) { return x - offset; }
#pragma omp end declare target

static void link_follows_the_mapping(void) {
  CHECK(!is_present(linked));
  for (int round = 0; round < 2; round++) {
#pragma omp target data map(tofrom : linked)
    {
#pragma omp target
      bump_linked(1);
      CHECK_EQ(linked[1], 2 + 10 * round);
    }
    CHECK(!is_present(linked));
  }
#pragma omp target map(tofrom : linked[2 : 2])
  bump_linked(3);
  CHECK_EQ(linked[1], 22);
  CHECK_EQ(linked[3], 14);
}

static int call_on_device(int (*function)(int), int x) {
#pragma omp target map(tofrom : x)
  x = function(x);
  return x;
}

int main(void) {
  link_follows_the_mapping();
  offset = 0;
  CHECK_EQ(call_on_device(add_offset, 1), 101);
  CHECK_EQ(call_on_device(subtract_offset, 1), -99);
}
