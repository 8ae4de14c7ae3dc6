// Mapping and moving data.
#include "support/bench.h"

#include <unistd.h>

// Enters, looks up and exits one item at a scattered place among SIZE live mappings.
static void scattered(struct bench *b) {
  struct slot {
    long live[4], visitor[4];
  } *slots = calloc(b->size, sizeof *slots);
  // Page faults are not the runtime's.
  memset(slots, 1, b->size * sizeof *slots);
  for (long i = 0; i < b->size; i++) {
    long *live = slots[i].live;
#pragma omp target enter data map(alloc : live[0 : 4])
  }
  int device = omp_get_default_device();
  unsigned long random = 1;
  long found = 0;
  TIMED(b) {
    random = random * 6364136223846793005ul + 1442695040888963407ul;
    long *visitor = slots[(random >> 33) % b->size].visitor;
#pragma omp target enter data map(to : visitor[0 : 4])
    found += omp_target_is_present(visitor, device);
#pragma omp target exit data map(from : visitor[0 : 4])
  }
  CHECK_EQ(found, b->iterations);
  CHECK(is_present(slots[b->size - 1].live) && !is_present(&slots[b->size - 1].visitor[1]));
}

// Each of `count` items of 32 bytes, in an order that `seed` scatters.
static long **scattered_items(long *items, long count, unsigned long seed) {
  long **order = malloc(count * sizeof *order);
  for (long i = 0; i < count; i++) {
    seed = seed * 6364136223846793005ul + 1442695040888963407ul;
    long other = (seed >> 33) % (i + 1);
    order[i] = order[other];
    order[other] = memset(&items[4 * i], 1, 4 * sizeof *items);
  }
  return order;
}

static void enter_each(long **items, long count) {
  for (long i = 0; i < count; i++) {
    long *item = items[i];
#pragma omp target enter data map(to : item[0 : 4])
  }
}

// Enters SIZE items, then looks each up, then exits each, all in different orders.
static void new_mappings(struct bench *b) {
  long count = b->items = b->size, *items = malloc(4 * count * sizeof *items), found = 0;
  long **entries = scattered_items(items, count, 1), **lookups = scattered_items(items, count, 2);
  long **exits = scattered_items(items, count, 3);
  int device = omp_get_default_device();
  start_device();
  b->fixed_iterations = b->fixed_iterations ? b->fixed_iterations : 1;
  TIMED(b) {
    enter_each(entries, count);
    for (long i = 0; i < count; i++)
      found += omp_target_is_present(lookups[i], device);
    for (long i = 0; i < count; i++) {
      long *item = exits[i];
#pragma omp target exit data map(from : item[0 : 4])
    }
  }
  CHECK(found == b->iterations * count && !is_present(exits[count / 2]));
}

static long resident_bytes(void) {
  long pages = 0;
  FILE *file = fopen("/proc/self/statm", "r");
  CHECK(file && fscanf(file, "%*d %ld", &pages) == 1 && fclose(file) == 0);
  return pages * sysconf(_SC_PAGESIZE);
}

// How much the process grows for each of SIZE items that it maps, their copies included.
static void mapping_memory(struct bench *b) {
  long **items = scattered_items(malloc(4 * b->size * sizeof(long)), b->size, 1);
  start_device();
  long before = resident_bytes();
  enter_each(items, b->size);
  printf("%ld bytes/mapping\n", (resident_bytes() - before) / b->size);
  CHECK(is_present(items[0]) && is_present(items[b->size - 1]));
}

// Sends SIZE bytes of a present array.
static void update(struct bench *b) {
  long size = b->size;
  unsigned char *bytes = calloc(size, 1);
#pragma omp target enter data map(to : bytes[0 : size])
  TIMED(b) {
    bytes[size - 1]++;
#pragma omp target update to(bytes[0 : size])
  }
  bytes[size - 1]++;
#pragma omp target exit data map(from : bytes[0 : size])
  CHECK_EQ(bytes[size - 1], b->iterations % 256);
}

// Sends one column of a present SIZE x 512 array.
static void update_column(struct bench *b) {
  long rows = b->size;
  double(*matrix)[512] = calloc(rows, sizeof *matrix);
#pragma omp target enter data map(to : matrix[0 : rows])
  for (long row = 0; row < rows; row++)
    matrix[row][7] = matrix[row][8] = row + 1;
  TIMED(b) {
#pragma omp target update to(matrix[0 : rows][7 : 1])
  }
#pragma omp target exit data map(from : matrix[0 : rows])
  for (long row = 0; row < rows; row++)
    CHECK(matrix[row][7] == row + 1 && matrix[row][8] == 0);
}

struct vector {
  long length;
  double *items;
};
#pragma omp declare mapper(struct vector v) map(v, v.items[0 : v.length])

// A region over SIZE structs, each deep-copied by a mapper.
static void mapper(struct bench *b) {
  long count = b->items = b->size;
  struct vector *vectors = malloc(count * sizeof *vectors);
  for (long i = 0; i < count; i++)
    vectors[i] = (struct vector){4, calloc(4, sizeof(double))};
  start_device();
  TIMED(b) {
#pragma omp target map(vectors[0 : count])
    for (long i = 0; i < count; i++)
      vectors[i].items[3]++;
  }
  for (long i = 0; i < count; i++)
    CHECK_EQ(vectors[i].items[3], b->iterations);
}

// Maps SIZE MiB tofrom a few times. The first time counts too.
static void large(struct bench *b) {
  long size = b->size << 20;
  unsigned char *bytes = malloc(size);
  memset(bytes, 1, size);
  start_device();
  b->fixed_iterations = b->fixed_iterations ? b->fixed_iterations : 4;
  TIMED(b) {
#pragma omp target map(bytes[0 : size])
    bytes[size - 1] += bytes[size / 2];
  }
  CHECK(bytes[0] == 1 && bytes[size - 1] == (b->iterations + 1) % 256);
}

int main(int argc, char **argv) {
  static const struct bench_case cases[] = {
      {"scattered", scattered, "ns/visit", "10000 100000 1000000"},
      {"new-mappings", new_mappings, "ns/mapping", "100000 1000000"},
      {"mapping-memory", mapping_memory, "bytes/mapping", "100000 1000000"},
      {"update", update, "ns/update", "64 640"},
      {"update-column", update_column, "ns/update", "512 5120"},
      {"mapper", mapper, "ns/element", "400 4000 40000"},
      {"large", large, "ns/region", "10 96 960"},
      {0},
  };
  return bench_main(argc, argv, cases);
}
