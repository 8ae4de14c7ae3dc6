// Device memory that the program associates with host storage, and omp_get_mapped_ptr.
// RUN:
// RUN: refused
// NO-LAUNCH
// STDERR: offload-rs: warning:
// LLVM-DIFFERS: it words its messages differently
#include "check.h"

static int host, device;

static void association_outlives_every_map(void) {
  int data[4] = {1, 2, 3, 4}, *memory = omp_target_alloc(6 * sizeof(int), device);
  CHECK_EQ(omp_target_associate_ptr(data, memory, sizeof data, 2 * sizeof(int), device), 0);
  CHECK_EQ(omp_target_associate_ptr(data, memory, sizeof data, 2 * sizeof(int), device), 0);
  CHECK(omp_get_mapped_ptr(&data[1], device) == &memory[3]);

#pragma omp target update to(data)
#pragma omp target map(tofrom : data)
  data[1] = 20;
#pragma omp target exit data map(delete : data)
  CHECK(is_present(data) && data[1] == 2);
#pragma omp target update from(data)
  CHECK_EQ(data[1], 20);

  CHECK_EQ(omp_target_disassociate_ptr(data, device), 0);
  CHECK(!is_present(data));
  int kept = 0;
#pragma omp target is_device_ptr(memory) map(from : kept)
  kept = memory[3];
  CHECK_EQ(kept, 20);
  omp_target_free(memory, device);
}

static void mapped_pointer_follows_the_mapping(void) {
  int data[4] = {1, 2, 3, 4}, value = 0;
  CHECK(omp_get_mapped_ptr(data, host) == data);
#pragma omp target data map(to : data[1 : 2])
  {
    CHECK(!omp_get_mapped_ptr(&data[0], device) && !omp_get_mapped_ptr(&data[3], device));
    void *copy = omp_get_mapped_ptr(&data[2], device);
    CHECK_EQ(omp_target_memcpy(&value, copy, sizeof value, 0, 0, host, device), 0);
    CHECK_EQ(value, 3);
  }
  CHECK(omp_get_mapped_ptr(&data[1], device) == NULL);
}

static void conflicts_are_refused(void) {
  int data[4], *memory = omp_target_alloc(2 * sizeof data, device);
  CHECK(omp_get_mapped_ptr(NULL, device) == NULL);
  CHECK(omp_target_disassociate_ptr(data, device) != 0);
#pragma omp target data map(alloc : data)
  {
    CHECK(omp_target_associate_ptr(data, memory, sizeof data, 0, device) != 0);
    CHECK(omp_target_disassociate_ptr(data, device) != 0);
    CHECK(is_present(data));
  }
  CHECK_EQ(omp_target_associate_ptr(data, memory, sizeof data, 0, device), 0);
  CHECK(omp_target_associate_ptr(data, memory, sizeof data, sizeof data, device) != 0);
#pragma omp target data map(ompx_hold, alloc : data)
  CHECK(omp_target_disassociate_ptr(data, device) != 0);
  CHECK(omp_get_mapped_ptr(data, device) == memory);
  CHECK_EQ(omp_target_disassociate_ptr(data, device), 0);
  omp_target_free(memory, device);
}

int main(int argc, char **argv) {
  host = omp_get_initial_device();
  device = omp_get_default_device();
  if (is_case(argc, argv, "refused")) {
    conflicts_are_refused();
    return 0;
  }
  association_outlives_every_map();
  mapped_pointer_follows_the_mapping();
}
