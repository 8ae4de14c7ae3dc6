// omp_target_alloc, omp_target_memcpy and omp_target_free, within and between devices.
#include "check.h"

static void round_trip(size_t size, int first, int second) {
  int host = omp_get_initial_device();
  char *sent = malloc(size), *received = calloc(size + 2, 1);
  for (size_t i = 0; i < size; i++)
    sent[i] = i % 100;
  char *a = omp_target_alloc(size + 8, first), *b = omp_target_alloc(size + 3, second);
  CHECK(a && b && a != b && (size_t)a % 16 == 0);

  CHECK_EQ(omp_target_memcpy(a, sent, size, 8, 0, first, host), 0);
#pragma omp target is_device_ptr(a) device(first)
  a[8 + size - 1] = 111;
  CHECK_EQ(omp_target_memcpy(b, a, size, 3, 8, second, first), 0);
  CHECK_EQ(omp_target_memcpy(received, b, size, 1, 3, host, second), 0);

  CHECK(memcmp(sent, received + 1, size - 1) == 0);
  CHECK(received[0] == 0 && received[size] == 111 && received[size + 1] == 0);
  omp_target_free(a, first);
  omp_target_free(b, second);
  free(sent);
  free(received);
}

static void live_blocks_do_not_overlap(int device) {
  enum { COUNT = 200 };
  int host = omp_get_initial_device();
  int *blocks[COUNT];
  for (int i = 0; i < COUNT; i++) {
    blocks[i] = omp_target_alloc((i + 1) * sizeof i, device);
    CHECK_EQ(omp_target_memcpy(blocks[i], &i, sizeof i, 0, 0, device, host), 0);
    CHECK_EQ(omp_target_memcpy(blocks[i], &i, sizeof i, i * sizeof i, 0, device, host), 0);
  }
  for (int i = 0; i < COUNT; i++) {
    int first, last;
    CHECK_EQ(omp_target_memcpy(&first, blocks[i], sizeof i, 0, 0, host, device), 0);
    CHECK_EQ(omp_target_memcpy(&last, blocks[i], sizeof i, 0, i * sizeof i, host, device), 0);
    CHECK(first == i && last == i);
    omp_target_free(blocks[i], device);
  }
}

int main(void) {
  int device = omp_get_default_device(), host = omp_get_initial_device();
  for (size_t size = 1; size < 10000000; size *= 23) {
    round_trip(size, device, device);
    round_trip(size, device, (device + 1) % omp_get_num_devices());
    round_trip(size, device, host);
  }
  live_blocks_do_not_overlap(device);

  CHECK(omp_target_alloc(0, device) == NULL);
  omp_target_free(NULL, device);
  CHECK(!omp_target_is_present(&device, device) && omp_target_is_present(&device, host));
}
