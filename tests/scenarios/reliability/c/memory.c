// Measures what the runtime keeps: memory CASE COUNT.
#include "usage.h"

#include <time.h>

// Keeps 256 KiB live in ever-changing sizes: as allocations, then as sixteen mappings.
static void change_sizes(long rounds) {
  enum { BLOCKS = 16, PAIR = (256 << 10) / (BLOCKS / 2) };
  static char data[BLOCKS / 2][PAIR];
  unsigned seed = 1;
  long before = mapped_bytes();
  for (long round = 0; round < rounds; round++) {
    void *blocks[1024];
    int size = 256 + rand_r(&seed) % (256 << 10 >> round % 8), count = ((256 << 10) + 255) / size;
    for (int i = 0; i < count; i++)
      CHECK(blocks[i] = omp_target_alloc(size, 0));
    for (int i = 0; i < count; i++)
      omp_target_free(blocks[i], 0);
    int cuts[BLOCKS / 2];
    for (int i = 0; i < BLOCKS / 2; i++) {
      char *pair = data[i];
      cuts[i] = 1 + rand_r(&seed) % (PAIR - 1);
#pragma omp target enter data map(alloc : pair[0 : cuts[i]])
#pragma omp target enter data map(alloc : pair[cuts[i] : PAIR - cuts[i]])
    }
    for (int i = 0; i < BLOCKS / 2; i++) {
      char *pair = data[i];
#pragma omp target exit data map(release : pair[0 : cuts[i]])
#pragma omp target exit data map(release : pair[cuts[i] : PAIR - cuts[i]])
    }
  }
  printf("grew by %ld KiB\n", (mapped_bytes() - before) >> 10);
  CHECK(mapped_bytes() - before < 16 * MIB);
}

// Each region maps another address, so that no cache can hide a leak.
static void run_regions(long count) {
  static int data[1 << 16];
  long heap = 0, mapped = 0;
  for (long i = -20000; i < count; i++) {
    if (i == 0)
      mapped = mapped_bytes(), heap = heap_bytes();
    int *one = &data[i & 0xffff];
#pragma omp target map(one[0 : 1])
    ++*one;
  }
  printf("heap grew by %ld bytes\n", heap_bytes() - heap);
  CHECK(heap_bytes() - heap < 16384 && mapped_bytes() - mapped < MIB);
  CHECK_EQ(data[0], (count + 0xffff) >> 16);
}

static void *one_region(void *unused) {
  check_offload();
  return NULL;
}

static void run_short_threads(long count) {
  long heap = 0;
  for (long i = -20; i < count; i++) {
    if (i == 0)
      heap = heap_bytes();
    run_threads(1, one_region);
  }
  printf("heap grew by %ld bytes\n", heap_bytes() - heap);
  CHECK(heap_bytes() - heap < 65536);
}

static void hold_mappings(long count) {
  long *data = calloc(count, 2 * sizeof *data);
  clock_t start = clock();
  for (long i = 0; i < count; i++) {
    data[2 * i] = i;
#pragma omp target enter data map(to : data[2 * i : 1])
    data[2 * i] = -1;
  }
  for (long i = 0; i < count; i++)
    CHECK(omp_target_is_present(&data[2 * i], 0));
  for (long i = 0; i < count; i++) {
#pragma omp target exit data map(from : data[2 * i : 1])
    CHECK_EQ(data[2 * i], i);
  }
  printf("took %.2f s of CPU time\n", (double)(clock() - start) / CLOCKS_PER_SEC);
  CHECK(!is_present(data) && !is_present(&data[2 * count - 2]));
}

int main(int argc, char **argv) {
  // The first use loads the plugins, and takes no device memory.
  CHECK(!is_present(argv));
  long count = atol(argv[2]);
  if (is_case(argc, argv, "sizes"))
    change_sizes(count);
  else if (is_case(argc, argv, "regions"))
    run_regions(count);
  else if (is_case(argc, argv, "threads"))
    run_short_threads(count);
  else
    hold_mappings(count);
  check_offload();
}
