// A short parallel loop with cheap iterations runs on one thread. Every other is shared.
// ENV: KMP_BLOCKTIME=0
// CPU-ONLY
// LLVM-DIFFERS: it shares every loop
// NOT-CHECKED: the checker shares every loop
#include "check.h"
#include "repeat.h"

#include <math.h>

enum { SHORT = 256, LONG = 100000 };
static int places[LONG];

// Each thread numbers its own iterations, so each leaves one zero.
static int threads_of(int trips) {
  int threads = 0;
  for (int i = 0; i < trips; i++) threads += places[i] == 0;
  return threads;
}

#define PRAGMA(...) _Pragma(#__VA_ARGS__)
#define THREADS(trips, clauses, ...)                                                               \
  ({                                                                                               \
    int next = 0;                                                                                  \
    PRAGMA(omp target teams distribute parallel for firstprivate(next) map(places[0 : trips]) clauses) \
    for (size_t i = 0; i < trips; i++) {                                                           \
      places[i] = next++;                                                                          \
      __VA_ARGS__;                                                                                 \
    }                                                                                              \
    PRAGMA(omp taskwait)                                                                           \
    threads_of(trips);                                                                             \
  })

#pragma omp begin declare target
__attribute__((noinline)) static int fibonacci(int n) {
  return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}
#pragma omp end declare target

static void __attribute__((noinline)) by_length(int trips, int expected) {
  CHECK_EQ(THREADS(trips, ), expected);
}

static int least(int a, int b) { return a < b ? a : b; }

static void cheap(int all) {
  by_length(SHORT, 1);
  by_length(LONG, all);
  by_length(SHORT, 1);
  CHECK_EQ(THREADS(SHORT, nowait), 1);
  CHECK_EQ(THREADS(SHORT, schedule(static, 1)), 1);

  long sum = 5;
  double product = 3;
  int last = 0;
  CHECK_EQ(THREADS(SHORT, reduction(+ : sum) reduction(* : product), sum += i, product *= 2), 1);
  CHECK(sum == 5 + SHORT * (SHORT - 1) / 2 && product == ldexp(3, SHORT));
  CHECK_EQ(THREADS(SHORT, lastprivate(last) map(last), last = 2 * i), 1);
  CHECK_EQ(last, 2 * (SHORT - 1));
}

// The work of an iteration may be any amount, or the program cares how many threads there are.
static void shared(int all, int work) {
  volatile double results[SHORT] = {0};
  all = least(all, SHORT);
  CHECK_EQ(THREADS(SHORT, , for (int j = 0; j < work; j++) results[i] = j), all);
  CHECK_EQ(THREADS(SHORT, , do results[i]++; while (results[i] < work)), all);
  CHECK_EQ(THREADS(SHORT, , results[i] = fibonacci(work + i % 2)), all);
  CHECK_EQ(THREADS(SHORT, , results[i] = sin(i)), all);
  CHECK_EQ(THREADS(SHORT, , results[i] = omp_get_num_threads()), all);
  CHECK_EQ(results[0], all);
  // The compiler may unroll the shared loop, and leave only the inner ones.
  CHECK_EQ(THREADS(2, , for (int j = 0; j < work; j++) results[i] = j), least(all, 2));
  CHECK_EQ(THREADS(SHORT, num_threads(2)), least(all, 2));
  CHECK_EQ(THREADS(SHORT, thread_limit(2)), least(all, 2));
  CHECK(THREADS(SHORT, num_teams(2)) >= least(all, 2));
  // The host thread goes on, and keeps a processor.
  CHECK_EQ(THREADS(LONG, nowait), omp_get_num_procs() - (all > 1));
  int processors = omp_get_num_procs();
  CHECK_EQ(THREADS(LONG, nowait num_threads(processors)), processors);
}

// The launch's trip count is not that of the parallel loop.
static void region_inside_a_loop(int all) {
  int next = 0;
  long sum = 0;
#pragma omp target teams distribute reduction(+ : sum)
  for (int i = 0; i < 10; i++) {
#pragma omp parallel for firstprivate(next) reduction(+ : sum)
    for (int j = 0; j < SHORT; j++) sum += j, places[j] = next++;
  }
  CHECK_EQ(threads_of(SHORT), least(all, SHORT));
  CHECK_EQ(sum, 10 * SHORT * (SHORT - 1) / 2);
}

// The costly loop comes after a cheap one's reduction.
static void second_loop_after_a_reduction(int all, int work) {
  int next = 0;
  long sum = 0;
  volatile double results[SHORT];
#pragma omp target teams distribute map(results)
  for (int i = 0; i < 10; i++) {
#pragma omp parallel firstprivate(next)
    {
#pragma omp for reduction(+ : sum)
      for (int j = 0; j < SHORT; j++) sum += j ^ 1;
#pragma omp for
      for (int j = 0; j < SHORT; j++) places[j] = next++, results[j] = fibonacci(work + j % 2);
    }
  }
  CHECK_EQ(threads_of(SHORT), least(all, SHORT));
}

// The region's first two captures equal the bounds that a short loop would get.
static void region_that_is_no_loop(int all) {
  long first = 0, last = 9, visits[10] = {0};
#pragma omp target teams distribute map(visits)
  for (int i = 0; i < 10; i++) {
#pragma omp parallel firstprivate(first, last)
    {
      long place = first + i + 9 - last;
#pragma omp atomic
      visits[place]++;
    }
  }
  CHECK_EQ(visits[0], all);
}

// The kernel takes no part in the team of the thread that launches it.
static void from_a_host_team(void) {
#pragma omp parallel num_threads(3)
  {
    long sum = 0, factor = omp_get_thread_num() + 1;
    for (int round = 0; round < factor; round++) {
#pragma omp target teams distribute parallel for reduction(+ : sum)
      for (int i = 0; i < SHORT; i++) sum += i ^ 1;
    }
    CHECK_EQ(sum, factor * SHORT * (SHORT - 1) / 2);
  }
}

// More captures than are listed on the stack.
static void many_captures(void) {
#define DECLARE(n) long value##n = ++count;
#define ADD(n) sum += value##n;
  long count = 0, sum = 0;
  HUNDRED(DECLARE, 1) THIRTY(DECLARE, 2)
#pragma omp target teams map(sum)
  {
    HUNDRED(ADD, 1) THIRTY(ADD, 2)
  }
  CHECK_EQ(sum, count * (count + 1) / 2);
}

// This is the first launch of a kernel that looks like a short loop.
static void teams_thread_limit_is_followed(void) {
  int next = 0;
#pragma omp target
  omp_set_teams_thread_limit(1);
#pragma omp target teams distribute
  for (int i = 0; i < 10; i++) {
#pragma omp parallel for firstprivate(next)
    for (int j = 0; j < SHORT; j++) places[j] = next++;
  }
  CHECK_EQ(threads_of(SHORT), 1);
}

int main(int argc, char **argv) {
  cheap(omp_get_num_procs());
  shared(omp_get_num_procs(), argc + 2);
#pragma omp parallel num_threads(2)
#pragma omp master
  region_inside_a_loop(omp_get_num_procs());
  region_inside_a_loop(omp_get_num_procs());
  second_loop_after_a_reduction(omp_get_num_procs(), argc + 2);
  region_that_is_no_loop(omp_get_num_procs());
  from_a_host_team();
  many_captures();
  teams_thread_limit_is_followed();
}
