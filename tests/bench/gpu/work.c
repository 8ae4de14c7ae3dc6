// The work that the GPU kit times, and whose driver calls the stand-in tests count.
#include "../support/bench.h"
#include "repeat.h"

void *llvm_omp_target_alloc_host(size_t size, int device);
void llvm_omp_target_free_host(void *memory, int device);

#define PRAGMA(...) _Pragma(#__VA_ARGS__)
#define TARGET(...) PRAGMA(omp target __VA_ARGS__)
#define REPEAT_20(F) TEN(F, 1) TEN(F, 2)

static double *filled(long length, double value) {
  double *array = malloc(length * sizeof *array);
  CHECK(array);
  for (long i = 0; i < length; i++)
    array[i] = value;
  return array;
}

static void empty(struct bench *b) {
  TIMED(b) {
#pragma omp target
    {}
  }
}

static void add_one(double *array, long length, long *count) {
  long seen = *count;
#pragma omp target teams distribute parallel for map(seen, array[0 : length])
  for (long i = 0; i < length; i++) {
    array[i]++;
    if (i == 0)
      seen++;
  }
  *count = seen;
}

// A scalar and SIZE doubles, both ways. Each thread has its own, and runs every iteration.
static void tofrom(struct bench *b) {
  long batch;
#pragma omp parallel num_threads(b->threads) if (b->threads > 1)
  {
    CHECK_EQ(omp_get_num_threads(), b->threads);
    double *array = filled(b->size, 0);
    long count = 0;
    do {
#pragma omp barrier
#pragma omp masked
      batch = next_batch(b);
#pragma omp barrier
      for (long left = batch; left > 0; left--)
        add_one(array, b->size, &count);
    } while (batch);
    CHECK_EQ(count, b->iterations);
    CHECK_EQ(array[b->size - 1], b->iterations);
    free(array);
  }
}

static void reduction(struct bench *b) {
  long length = b->size;
  TIMED(b) {
    double ones = 0, indices = 0;
#pragma omp target teams distribute parallel for reduction(+ : ones, indices)
    for (long i = 0; i < length; i++) {
      ones += 1;
      indices += i;
    }
    CHECK_EQ(ones, length);
    CHECK_EQ(indices, length * (length - 1) / 2);
  }
}

#define ALLOCATE(n) double *array##n = filled(length, n);
#define SECTION(n) map(array##n[0 : length])
#define BUMP(n) array##n[i]++;
#define CHECK_AND_FREE(n)                                                                          \
  CHECK_EQ(array##n[length - 1], n + b->iterations);                                               \
  free(array##n);

// Twenty arrays of SIZE doubles, both ways.
static void twenty_arrays(struct bench *b) {
  long length = b->size;
  REPEAT_20(ALLOCATE)
  TIMED(b) {
    TARGET(teams distribute parallel for REPEAT_20(SECTION))
    for (long i = 0; i < length; i++) {
      REPEAT_20(BUMP)
    }
  }
  REPEAT_20(CHECK_AND_FREE)
}

// Copies SIZE MiB one way, and checks them by a copy the other way.
static void copy(struct bench *b, int to_device, int pinned) {
  int device = omp_get_default_device();
  long size = b->size << 20, length = size / sizeof(long);
  long *words = pinned ? llvm_omp_target_alloc_host(size, device) : malloc(size);
  CHECK(words);
  for (long i = 0; i < length; i++)
    words[i] = i;
#pragma omp target data map(alloc : words[0 : length])
  {
#pragma omp target update to(words[0 : length]) if (!to_device)
    if (!to_device)
      memset(words, 0, size);
    TIMED(b) {
#pragma omp target update to(words[0 : length]) if (to_device)
#pragma omp target update from(words[0 : length]) if (!to_device)
    }
    if (to_device)
      memset(words, 0, size);
#pragma omp target update from(words[0 : length]) if (to_device)
  }
  for (long i = 0; i < length; i++)
    CHECK_EQ(words[i], i);
  pinned ? llvm_omp_target_free_host(words, device) : free(words);
}

static void upload(struct bench *b) { copy(b, 1, 0); }
static void download(struct bench *b) { copy(b, 0, 0); }
static void pinned_upload(struct bench *b) { copy(b, 1, 1); }
static void pinned_download(struct bench *b) { copy(b, 0, 1); }

// Streams through three present arrays of SIZE doubles.
static void triad(struct bench *b) {
  long length = b->size;
  double *x = filled(length, 0), *y = filled(length, 1), *z = filled(length, 2);
#pragma omp target data map(from : x[0 : length]) map(to : y[0 : length], z[0 : length])
  TIMED(b) {
#pragma omp target teams distribute parallel for
    for (long i = 0; i < length; i++)
      x[i] = y[i] + 3 * z[i];
  }
  CHECK(x[0] == 7 && x[length - 1] == 7);
  free(x), free(y), free(z);
}

// Iterates each of SIZE present doubles to the fixed point 2.
static void compute(struct bench *b) {
  long length = b->size;
  double *x = filled(length, 0);
#pragma omp target data map(x[0 : length])
  TIMED(b) {
#pragma omp target teams distribute parallel for
    for (long i = 0; i < length; i++) {
      double value = x[i];
      for (int step = 0; step < 1000; step++)
        value = 0.5 * value + 1;
      x[i] = value;
    }
  }
  CHECK(x[0] == 2 && x[length - 1] == 2);
  free(x);
}

enum { LANES = 32, STEPS = 100, FAN = 64 };

// The body of a kernel that takes this many microseconds, and adds one to each of LANES counts.
#define TAKE_TIME(microseconds, counts)                                                            \
  for (int lane = 0; lane < LANES; lane++) {                                                       \
    for (double end = omp_get_wtime() + 1e-6 * (microseconds); omp_get_wtime() < end;)             \
      ;                                                                                            \
    (counts)[lane]++;                                                                              \
  }

// Steps of SIZE microseconds on present data, which comes back after every STEPS of them.
static void steps(struct bench *b, int is_chain) {
  long microseconds = b->size;
  double *counts = filled(LANES, 0);
  b->items = STEPS;
#pragma omp target data map(to : counts[0 : LANES])
  TIMED(b) {
    for (int step = 0; step < STEPS; step++) {
      if (is_chain) {
#pragma omp target teams distribute parallel for nowait depend(inout : counts[0])
        TAKE_TIME(microseconds, counts)
      } else {
#pragma omp target teams distribute parallel for
        TAKE_TIME(microseconds, counts)
      }
    }
#pragma omp target update from(counts[0 : LANES]) depend(in : counts[0])
  }
  CHECK_EQ(counts[LANES - 1], b->iterations * STEPS);
  free(counts);
}

static void time_loop(struct bench *b) { steps(b, 0); }
static void chain(struct bench *b) { steps(b, 1); }

// FAN independent regions of SIZE microseconds, each with data of its own.
static void fan(struct bench *b) {
  long microseconds = b->size;
  double *all = filled(FAN * LANES, 0);
  TIMED(b) {
    for (double *counts = all; counts < all + FAN * LANES; counts += LANES) {
#pragma omp target teams distribute parallel for nowait map(counts[0 : LANES])
      TAKE_TIME(microseconds, counts)
    }
#pragma omp taskwait
  }
  for (int i = 0; i < FAN * LANES; i++)
    CHECK_EQ(all[i], b->iterations);
  free(all);
}

static double dot(long length, const double *x, const double *y) {
  double sum = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum)
  for (long i = 0; i < length; i++)
    sum += x[i] * y[i];
  return sum;
}

// y = a x + b y
static void combine(long length, double a, const double *x, double b, double *y) {
#pragma omp target teams distribute parallel for
  for (long i = 0; i < length; i++)
    y[i] = a * x[i] + b * y[i];
}

// The matrix of one implicit step of diffusion on a square grid.
#pragma omp declare target
static double diffuse(long side, const double *x, long i) {
  long row = i / side, column = i % side;
  return 5 * x[i] - (row > 0 ? x[i - side] : 0) - (row < side - 1 ? x[i + side] : 0) -
         (column > 0 ? x[i - 1] : 0) - (column < side - 1 ? x[i + 1] : 0);
}
#pragma omp end declare target

// Solves for a right-hand side of ones by conjugate gradients, on a grid of SIZE x SIZE.
static void solver(struct bench *b) {
  long side = b->size, length = side * side;
  double *x = filled(length, 0), *r = filled(length, 0), *p = filled(length, 0);
  double *q = filled(length, 0);
#pragma omp target data map(from : x[0 : length]) map(to : r[0 : length], p[0 : length], q[0 : length])
  TIMED(b) {
#pragma omp target teams distribute parallel for
    for (long i = 0; i < length; i++)
      x[i] = 0, r[i] = p[i] = 1;
    for (double residual = length; residual > 1e-16 * length;) {
#pragma omp target teams distribute parallel for
      for (long i = 0; i < length; i++)
        q[i] = diffuse(side, p, i);
      double step = residual / dot(length, p, q), before = residual;
      combine(length, step, p, 1, x);
      combine(length, -step, q, 1, r);
      residual = dot(length, r, r);
      combine(length, 1, r, residual / before, p);
    }
  }
  for (long i = 0; i < length; i++)
    CHECK(__builtin_fabs(diffuse(side, x, i) - 1) < 1e-5);
  free(x), free(r), free(p), free(q);
}

int main(int argc, char **argv) {
  static const struct bench_case cases[] = {
      {"empty", empty, "ns", "1"},
      {"tofrom", tofrom, "ns", "512 524288 512x8"},
      {"reduction", reduction, "ns", "1024"},
      {"twenty-arrays", twenty_arrays, "ns", "64"},
      {"upload", upload, "ns", "1024"},
      {"download", download, "ns", "1024"},
      {"pinned-upload", pinned_upload, "ns", "1024"},
      {"pinned-download", pinned_download, "ns", "1024"},
      {"triad", triad, "ns", "33554432"},
      {"compute", compute, "ns", "2097152"},
      {"time-loop", time_loop, "ns", "2 10 100"},
      {"chain", chain, "ns", "2"},
      {"fan", fan, "ns", "100"},
      {"solver", solver, "ns", "128"},
      {0},
  };
  return bench_main(argc, argv, cases);
}
