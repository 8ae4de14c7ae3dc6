// Small target regions. With several threads, each has its own data and runs every iteration.
#include "repeat.h"
#include "support/bench.h"

enum { MAX_ARRAYS = 60, ARRAY_LENGTH = 64 };

// One thread's data. The padding keeps threads off each other's cache lines.
struct data {
  double *arrays[MAX_ARRAYS];
  char padding[128];
};

typedef void region_function(double **arrays, long length);

// Each region adds 1 to the first element of each array that it uses.
#define TAKE(n) double *array##n = *arrays++;
#define BUMP(n) array##n[0]++;
#define SECTION(n) map(array##n[0 : length])
#define PRAGMA(...) _Pragma(#__VA_ARGS__)
#define TARGET(...) PRAGMA(omp target __VA_ARGS__)

static void through_6_pointers(double **arrays, long length) {
  REPEAT_6(TAKE)
#pragma omp target
  { REPEAT_6(BUMP) }
}

static void through_60_pointers(double **arrays, long length) {
  REPEAT_60(TAKE)
#pragma omp target
  { REPEAT_60(BUMP) }
}

static void with_3_sections(double **arrays, long length) {
  REPEAT_3(TAKE)
  TARGET(REPEAT_3(SECTION)) { REPEAT_3(BUMP) }
}

static void with_6_sections(double **arrays, long length) {
  REPEAT_6(TAKE)
  TARGET(REPEAT_6(SECTION)) { REPEAT_6(BUMP) }
}

static void with_30_sections(double **arrays, long length) {
  REPEAT_30(TAKE)
  TARGET(REPEAT_30(SECTION)) { REPEAT_30(BUMP) }
}

static void present_then_mapped(double **arrays, long length) {
  through_6_pointers(arrays, length);
  with_3_sections(arrays + 6, length);
}

static void without_data(double **arrays, long length) {
#pragma omp target
  {}
}

// Times `region` over `count` arrays, of which the first `present` are mapped beforehand.
static void run(struct bench *b, region_function *region, int count, int present, long length) {
  struct data *data = calloc(b->threads, sizeof *data);
  start_device();
#pragma omp parallel num_threads(b->threads) if (b->threads > 1)
  {
    CHECK_EQ(omp_get_num_threads(), b->threads);
    double **arrays = data[omp_get_thread_num()].arrays;
    for (int i = 0; i < count; i++) {
      double *array = arrays[i] = calloc(length, sizeof *array);
#pragma omp target enter data map(to : array[0 : length]) if (i < present)
    }

    static long batch;
    do {
#pragma omp barrier
#pragma omp single
      batch = next_batch(b);
      for (long left = batch; left > 0; left--)
        region(arrays, length);
    } while (batch);

    for (int i = 0; i < count; i++) {
      double *array = arrays[i];
      CHECK(i >= present || array[0] == 0);
#pragma omp target exit data map(from : array[0 : length])
      CHECK_EQ(array[0], b->iterations);
      free(array);
    }
  }
  free(data);
}

static void empty(struct bench *b) {
  CHECK_EQ(b->size, 1);
  run(b, without_data, 0, 0, 0);
}

// SIZE arrays that are present, reached through pointers.
static void present(struct bench *b) {
  CHECK(b->size == 6 || b->size == 60);
  run(b, b->size == 6 ? through_6_pointers : through_60_pointers, b->size, b->size, ARRAY_LENGTH);
}

// Six present arrays of SIZE doubles, named in map clauses.
static void present_sections(struct bench *b) { run(b, with_6_sections, 6, 6, b->size); }

// Maps, copies and unmaps 3 or 30 arrays of SIZE doubles.
static void map_3(struct bench *b) { run(b, with_3_sections, 3, 0, b->size); }
static void map_30(struct bench *b) { run(b, with_30_sections, 30, 0, b->size); }

// A region over six present arrays, then one that maps three, all of SIZE doubles.
static void mixed(struct bench *b) { run(b, present_then_mapped, 9, 6, b->size); }

int main(int argc, char **argv) {
  static const struct bench_case cases[] = {
      {"empty", empty, "ns/region", "1 1x2"},
      {"present", present, "ns/region", "6 60 6x2"},
      {"present-sections", present_sections, "ns/region", "1000 10000"},
      {"map-3", map_3, "ns/region", "8 80 8x2"},
      {"map-30", map_30, "ns/region", "8"},
      {"mixed", mixed, "ns/pair", "8x2 80x2 8x4"},
      {0},
  };
  return bench_main(argc, argv, cases);
}
