// On the device a mapped pointer leads to the device's data; on the host it never changes.
#include "check.h"

struct vector {
  int length;
  int *items;
};

static void member_pointer(void) {
  int items[4] = {1, 2, 3, 4};
  struct vector v = {4, items};
#pragma omp target map(tofrom : v, v.items[1 : 3])
  {
    v.items[1] += v.items[3];
    v.length = 3;
  }
  CHECK(v.items == items && v.length == 3 && items[1] == 6);
}

static void attached_later_and_kept_by_updates(void) {
  int items[2] = {1, 2};
  struct vector v = {2, items};
#pragma omp target enter data map(to : v)
#pragma omp target enter data map(to : v.items[0 : 2])
  v.length = 1;
#pragma omp target update to(v)
#pragma omp target
  v.items[v.length] = 20;
#pragma omp target update from(v)
  CHECK(v.items == items && items[1] == 2);
#pragma omp target exit data map(from : v.items[0 : 2])
#pragma omp target exit data map(from : v)
  CHECK(v.items == items && items[1] == 20 && !is_present(items) && !is_present(&v));
}

static void plain_pointer_into_mapped_data(void) {
  int items[4] = {0};
  int *third = &items[2];
#pragma omp target data map(items)
  {
#pragma omp target
    *third = 7;
    CHECK_EQ(items[2], 0);
  }
  CHECK_EQ(items[2], 7);
}

int main(void) {
  member_pointer();
  attached_later_and_kept_by_updates();
  plain_pointer_into_mapped_data();
}
