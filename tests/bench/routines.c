// The device memory routines.
#include "support/bench.h"

// Without an image, a program has no devices.
static int started_device(void) {
  start_device();
  return omp_get_default_device();
}

// Allocates and frees, with sizes that double from 64 bytes up to SIZE and start again.
static void alloc(struct bench *b) {
  int device = started_device();
  long size = 64;
  TIMED(b) {
    void *block = omp_target_alloc(size, device);
    CHECK(block);
    omp_target_free(block, device);
    size = 2 * size > b->size ? 64 : 2 * size;
  }
}

// Sends SIZE bytes.
static void copy(struct bench *b) {
  int device = started_device(), host = omp_get_initial_device();
  char *sent = memset(malloc(b->size), 5, b->size), *received = calloc(b->size, 1);
  void *block = omp_target_alloc(b->size, device);
  TIMED(b) CHECK_EQ(omp_target_memcpy(block, sent, b->size, 0, 0, device, host), 0);
  CHECK_EQ(omp_target_memcpy(received, block, b->size, 0, 0, host, device), 0);
  CHECK(memcmp(sent, received, b->size) == 0);
}

// Sends SIZE x 60 x 4 doubles, out of and into arrays of (SIZE + 4) x 64 x 64.
static void copy_rectangle(struct bench *b) {
  int device = started_device(), host = omp_get_initial_device();
  size_t shape[] = {b->size + 4, 64, 64}, volume[] = {b->size, 60, 4}, corner[] = {2, 2, 2};
  size_t count = shape[0] * 64 * 64, bytes = count * sizeof(double);
  double *sent = malloc(bytes), *received = calloc(bytes, 1);
  for (size_t i = 0; i < count; i++)
    sent[i] = i;
  void *block = omp_target_alloc(bytes, device);
  CHECK_EQ(omp_target_memcpy(block, received, bytes, 0, 0, device, host), 0);
  TIMED(b) {
    CHECK(omp_target_memcpy_rect(block, sent, sizeof(double), 3, volume, corner, corner, shape,
                                 shape, device, host) == 0);
  }
  CHECK_EQ(omp_target_memcpy(received, block, bytes, 0, 0, host, device), 0);
  for (size_t i = 0; i < count; i++) {
    int inside = i / 4096 - 2 < volume[0] && i / 64 % 64 - 2 < volume[1] && i % 64 - 2 < volume[2];
    CHECK_EQ(received[i], inside ? i : 0);
  }
}

int main(int argc, char **argv) {
  static const struct bench_case cases[] = {
      {"alloc", alloc, "ns/pair", "64 524288 5242880"},
      {"memcpy", copy, "ns/copy", "64 640"},
      {"memcpy-rect", copy_rectangle, "ns/copy", "60 600"},
      {0},
  };
  return bench_main(argc, argv, cases);
}
