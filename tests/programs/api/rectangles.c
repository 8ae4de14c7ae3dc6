// omp_target_memcpy_rect between the host and devices, and omp_target_memset.
// RUN:
// RUN: refused
// NO-LAUNCH
// STDERR: offload-rs: warning:
// LLVM-DIFFERS: it does not check a block against its array
#include "check.h"

enum { PLANES = 3, ROWS = 4, COLUMNS = 5, CELLS = PLANES * ROWS * COLUMNS };

static const size_t shape[] = {PLANES, ROWS, COLUMNS}, origin[] = {0, 0, 0};
static int host, device;

static void block_travels_through_two_devices(void) {
  int other = omp_get_num_devices() - 1, source[PLANES][ROWS][COLUMNS], result[2][3][4] = {0};
  for (int i = 0; i < CELLS; i++)
    source[i / (ROWS * COLUMNS)][i / COLUMNS % ROWS][i % COLUMNS] = i;
  const size_t block[] = {2, 2, 3}, in_source[] = {1, 2, 1}, in_second[] = {0, 1, 2};
  const size_t result_shape[] = {2, 3, 4}, in_result[] = {0, 1, 1};
  int *packed = omp_target_alloc(12 * sizeof(int), device);
  int *second = omp_target_alloc(sizeof source, other);

  CHECK_EQ(omp_target_memcpy_rect(packed, source, sizeof(int), 3, block, origin, in_source, block,
                                  shape, device, host), 0);
#pragma omp target is_device_ptr(packed)
  for (int i = 0; i < 12; i++)
    packed[i] += 1000;
  CHECK_EQ(omp_target_memcpy_rect(second, packed, sizeof(int), 3, block, in_second, origin, shape,
                                  block, other, device), 0);
  CHECK_EQ(omp_target_memcpy_rect(result, second, sizeof(int), 3, block, in_result, in_second,
                                  result_shape, shape, host, other), 0);

  for (int plane = 0; plane < 2; plane++)
    for (int row = 0; row < 3; row++)
      for (int column = 0; column < 4; column++)
        CHECK_EQ(result[plane][row][column],
                 row && column ? source[plane + 1][row + 1][column] + 1000 : 0);
  omp_target_free(packed, device);
  omp_target_free(second, other);
}

static void null_arrays_ask_for_the_number_of_dimensions(void) {
  CHECK(omp_target_memcpy_rect(NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, device, host) >= 3);
}

static void memset_fills_its_range_only(int where) {
  char text[] = "........", *memory = omp_target_alloc(sizeof text, where);
  CHECK_EQ(omp_target_memcpy(memory, text, sizeof text, 0, 0, where, host), 0);
  CHECK(omp_target_memset(memory + 1, 0x100 + 'x', 5, where) == memory + 1);
  CHECK(omp_target_memset(memory, 'y', 0, where) == memory);
  CHECK_EQ(omp_target_memcpy(text, memory, sizeof text, 0, 0, host, where), 0);
  CHECK(strcmp(text, ".xxxxx..") == 0);
  omp_target_free(memory, where);
}

static void bad_requests_copy_nothing(void) {
  int from[CELLS] = {1}, to[CELLS] = {0};
  const size_t shifted[] = {0, 0, 1};
  CHECK(omp_target_memcpy_rect(to, from, sizeof(int), 0, shape, origin, origin, shape, shape, host,
                               host) != 0);
  CHECK(omp_target_memcpy_rect(to, from, sizeof(int), 3, shape, origin, shifted, shape, shape, host,
                               host) != 0);
  CHECK(omp_target_memcpy_rect(to, from, sizeof(int), 3, shape, origin, origin, shape, shape,
                               host + 1, host) != 0);
  CHECK_EQ(to[0], 0);
}

int main(int argc, char **argv) {
  host = omp_get_initial_device();
  device = omp_get_default_device();
  if (is_case(argc, argv, "refused")) {
    bad_requests_copy_nothing();
    return 0;
  }
  block_travels_through_two_devices();
  null_arrays_ask_for_the_number_of_dimensions();
  memset_fills_its_range_only(device);
  memset_fills_its_range_only(host);
}
