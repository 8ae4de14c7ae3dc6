// The modifiers of a map clause, and the map types that end a mapping.
// FLAGS: -g
// RUN:
// RUN: absent-on-entry
// ABORTS
// STDERR: missing
// RUN: absent-on-exit
// ABORTS
// STDERR: missing
// RUN: absent-on-update
// ABORTS
// STDERR: missing
#include "check.h"

static int device_value(int *host) {
  int value;
#pragma omp target map(from : value) map(present, alloc : host[0 : 1])
  value = *host;
  return value;
}

static void always_copies_what_is_present(void) {
  int x = 1;
#pragma omp target data map(to : x)
  {
    x = 2;
#pragma omp target map(tofrom : x)
    x += 10;
    CHECK_EQ(x, 2);
    CHECK_EQ(device_value(&x), 11);
#pragma omp target map(always, to : x)
    x += 10;
    CHECK_EQ(x, 2);
#pragma omp target map(always, from : x)
    x += 10;
    CHECK_EQ(x, 22);
  }
}

static void close_is_an_ordinary_map(void) {
  int x = 1;
#pragma omp target map(close, tofrom : x)
  x++;
  CHECK_EQ(x, 2);
  CHECK(!is_present(&x));
}

static void release_counts_and_delete_does_not(void) {
  int x = 1;
  for (int i = 0; i < 3; i++) {
#pragma omp target enter data map(to : x)
  }
  x = 2;
#pragma omp target exit data map(release : x)
  CHECK(is_present(&x));
#pragma omp target exit data map(delete : x)
  CHECK(!is_present(&x));
#pragma omp target exit data map(from : x)
  CHECK_EQ(x, 2);
}

static void hold_outlasts_delete(void) {
  int x = 1;
#pragma omp target data map(ompx_hold, tofrom : x)
  {
#pragma omp target enter data map(alloc : x)
#pragma omp target map(alloc : x)
    x = 2;
#pragma omp target exit data map(delete : x)
#pragma omp target exit data map(from : x)
    CHECK(is_present(&x));
    CHECK_EQ(x, 1);
  }
  CHECK(!is_present(&x));
  CHECK_EQ(x, 2);
}

static void implicit_map_uses_the_part_that_is_present(void) {
  int a[8] = {0, 1, 2, 3, 4, 5, 6, 7};
#pragma omp target data map(tofrom : a[2 : 3])
  {
#pragma omp target
    a[3] += a[4];
    CHECK_EQ(a[3], 3);
    CHECK(!is_present(&a[0]) && !is_present(&a[5]));
  }
  CHECK_EQ(a[3], 7);
  CHECK(!is_present(&a[2]));
}

static void present_is_checked_before_the_construct_deletes(void) {
  int a[4] = {0};
#pragma omp target enter data map(to : a)
#pragma omp target exit data map(present, delete : a[0 : 2]) map(present, delete : a[2 : 2])
  CHECK(!is_present(a));
}

static void present_is_not_checked_at_the_end_of_a_region(void) {
  int x = 1;
#pragma omp target enter data map(to : x)
#pragma omp target data map(present, tofrom : x)
  {
#pragma omp target exit data map(delete : x)
  }
  CHECK(!is_present(&x));
}

int main(int argc, char **argv) {
  int missing = 0;
  if (is_case(argc, argv, "absent-on-entry")) {
#pragma omp target map(present, to : missing)
    missing++;
  } else if (is_case(argc, argv, "absent-on-exit")) {
#pragma omp target exit data map(present, from : missing)
  } else if (is_case(argc, argv, "absent-on-update")) {
#pragma omp target update to(present : missing)
  }
  always_copies_what_is_present();
  close_is_an_ordinary_map();
  release_counts_and_delete_does_not();
  hold_outlasts_delete();
  implicit_map_uses_the_part_that_is_present();
  present_is_checked_before_the_construct_deletes();
  present_is_not_checked_at_the_end_of_a_region();
}
