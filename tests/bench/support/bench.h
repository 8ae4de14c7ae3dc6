// The frame of a benchmark program, which runs on the default device:
//
//   PROGRAM list                                 prints its usual rows, one a line
//   PROGRAM CASE/SIZE[xTHREADS] [ITERATIONS]     prints "FIGURE UNIT", or fails if a result is wrong
//
// With one iteration, the figure is that of the work's first use.
#pragma once

#include "check.h"

#include <time.h>

enum { MAX_BATCHES = 7 };
static const double BATCH_NS = 3e6, TOTAL_NS = 1e8;

struct bench {
  long size;
  int threads;
  // The figure is the time of an iteration divided by this.
  long items;
  // If set, exactly this many iterations are timed, from a cold start.
  long fixed_iterations;
  // How many iterations have been handed out, for checking the result.
  long iterations;

  long batch;
  int batches;
  double started, spent, times[MAX_BATCHES];
};

struct bench_case {
  const char *name;
  void (*run)(struct bench *);
  const char *unit;
  // The usual SIZE[xTHREADS] values, with spaces between.
  const char *rows;
};

static inline double now_ns(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return 1e9 * time.tv_sec + time.tv_nsec;
}

// Keeps the runtime's start, which the case `process` measures, out of a first use.
static inline void start_device(void) {
#pragma omp target
  {}
}

// Ends the current batch and returns the next one's iterations, or 0 at the end. The first batch
// warms up; then batches grow until they are long enough to time.
static inline long next_batch(struct bench *b) {
  double elapsed = now_ns() - b->started;
  if (b->batch == 0) {
    b->batch = b->fixed_iterations ? b->fixed_iterations : 1;
  } else if (b->fixed_iterations || (b->iterations > 1 && elapsed >= BATCH_NS)) {
    b->times[b->batches++] = elapsed / b->batch;
    b->spent += elapsed;
    if (b->fixed_iterations || b->batches == MAX_BATCHES || b->spent > TOTAL_NS)
      return 0;
  } else if (elapsed < BATCH_NS) {
    b->batch *= 2;
  }
  b->iterations += b->batch;
  b->started = now_ns();
  return b->batch;
}

// Repeats and times the statement that follows.
#define TIMED(b)                                                                                   \
  for (long left_; (left_ = next_batch(b));)                                                       \
    while (left_--)

static inline int compare_times(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static inline void list_rows(const struct bench_case *c) {
  char row[32];
  int used;
  for (const char *rest = c->rows; sscanf(rest, "%31s%n", row, &used) == 1; rest += used)
    printf("%s/%s\n", c->name, row);
}

// `cases` ends with an empty one. A case that times nothing prints its own figure.
static inline int bench_main(int argc, char **argv, const struct bench_case *cases) {
  if (is_case(argc, argv, "list")) {
    for (const struct bench_case *c = cases; c->name; c++)
      list_rows(c);
    return 0;
  }

  char name[32];
  struct bench b = {.threads = 1, .items = 1, .fixed_iterations = argc > 2 ? atol(argv[2]) : 0};
  int is_row = argc > 1 && sscanf(argv[1], "%31[^/]/%ldx%d", name, &b.size, &b.threads) >= 2 &&
               b.size > 0 && b.threads > 0 && b.fixed_iterations >= 0;
  for (const struct bench_case *c = cases; is_row && c->name; c++) {
    if (strcmp(c->name, name) == 0) {
      c->run(&b);
      qsort(b.times, b.batches, sizeof *b.times, compare_times);
      if (b.batches)
        printf("%.2f %s\n", b.times[b.batches / 2] / b.items, c->unit);
      return 0;
    }
  }
  fprintf(stderr, "usage: %s list | CASE/SIZE[xTHREADS] [ITERATIONS]\n", argv[0]);
  return 2;
}
