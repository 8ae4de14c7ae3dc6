// Data moves only when a count leaves or reaches zero, or when always asks for it.
#include "check.h"

static int on_device(int *value) {
  int result;
#pragma omp target map(from : result) map(alloc : value[0 : 1])
  result = *value;
  return result;
}

static void first_entry_and_last_exit_copy(void) {
  int value = 1;
#pragma omp target enter data map(to : value)
  value = 2;
#pragma omp target enter data map(to : value)
  CHECK_EQ(on_device(&value), 1);
#pragma omp target exit data map(from : value)
  CHECK(value == 2 && is_present(&value));
#pragma omp target exit data map(from : value)
  CHECK(value == 1 && !is_present(&value));
}

static void always_copies(void) {
  int value = 1;
#pragma omp target data map(alloc : value)
  {
#pragma omp target map(always, tofrom : value)
    value += 10;
    CHECK_EQ(value, 11);
  }
}

static void release_counts_down_and_delete_ends_it(void) {
  int value = 1;
  for (int i = 0; i < 4; i++) {
#pragma omp target enter data map(to : value)
  }
  value = 2;
#pragma omp target exit data map(release : value)
  CHECK(is_present(&value));
#pragma omp target exit data map(delete : value)
  CHECK(value == 2 && !is_present(&value));

  // Leaving what is not mapped does nothing, and leaves no debt.
#pragma omp target exit data map(from : value)
#pragma omp target enter data map(to : value)
  CHECK_EQ(on_device(&value), 2);
#pragma omp target exit data map(release : value)
  CHECK(!is_present(&value));
}

int main(void) {
  first_entry_and_last_exit_copy();
  always_copies();
  release_counts_down_and_delete_ends_it();
}
