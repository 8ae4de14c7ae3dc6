// Under unified shared memory a kernel works on the host's own storage, unless a map says `close`.
// CPU-ONLY
// LLVM-DIFFERS: it gives each `close` member a copy that the kernel does not use
#include "check.h"

#pragma omp requires unified_shared_memory

#pragma omp declare target
int global = 1;
#pragma omp end declare target

struct vector {
  int length;
  int *data;
};

static void host_storage_needs_no_map(void) {
  struct vector v = {2, calloc(2, sizeof(int))};
  int *pointer = v.data;
  global = 5;
#pragma omp target
  {
    pointer[0] = global++;
    v.data[1] = v.length;
  }
  CHECK(v.data[0] == 5 && v.data[1] == 2 && global == 6);
  free(v.data);
}

static void maps_share_the_storage(void) {
  int data[2] = {0}, *pointer = data;
#pragma omp target data map(to : pointer[0 : 2]) use_device_ptr(pointer)
  CHECK(pointer == data && omp_get_mapped_ptr(data, omp_get_default_device()) == data);
#pragma omp target map(to : data)
  data[0] = 1;
#pragma omp target update from(data)
#pragma omp target exit data map(delete : data)
  CHECK_EQ(data[0], 1);
}

static void close_makes_a_copy(void) {
  int data[2] = {1, 2};
#pragma omp target data map(close, tofrom : data)
  {
#pragma omp target
    data[0] += data[1];
    CHECK_EQ(data[0], 1);
  }
  CHECK_EQ(data[0], 3);
}

static void close_pointee_leaves_the_host_pointer_alone(void) {
  int data[2] = {1, 2};
  struct vector v = {2, data};
#pragma omp target map(close, tofrom : v, v.data[0 : 2])
  v.data[1] = 20;
  CHECK(v.data == data && data[1] == 20);
}

static void close_members_share_one_copy(void) {
  struct {
    int first, second;
  } pair = {1, 2};
#pragma omp target map(close, to : pair.first) map(close, tofrom : pair.second)
  pair.second += pair.first++;
  CHECK(pair.first == 1 && pair.second == 3);
}

int main(void) {
  host_storage_needs_no_map();
  maps_share_the_storage();
  close_makes_a_copy();
  close_members_share_one_copy();
  close_pointee_leaves_the_host_pointer_alone();
}
