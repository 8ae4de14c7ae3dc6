// A kernel's loops with a static schedule give each thread and team the iterations that the host's do.
// FLAGS: -fopenmp-version=52
// ENV: OMP_NUM_THREADS=4 KMP_TEAMS_THREAD_LIMIT=8 KMP_BLOCKTIME=0
// CPU-ONLY
// LLVM-DIFFERS: one thread runs only the first iteration of `both_by_ones`
// RUN: TOOL=
// RUN: TOOL=1
// NOT-CHECKED: the checker's kernels run in another process
#include <limits.h>

#include "check.h"

enum { MOST = 40, COMPARED = 7 };

struct result {
  int runs[MOST], owner[MOST];
  long last;
};

#define PRAGMA(...) _Pragma(#__VA_ARGS__)
#define LOOP(type, who)                                                                            \
  for (type i = 0; i < (type)trips; i++)                                                           \
    r.owner[i] = who(), r.runs[i]++, last = i;

// Defines a function that runs the loop on the device or on the host.
#define CASE(name, type, who, ...)                                                                 \
  static struct result name(int on_device, int workers, int trips, int chunk) {                    \
    struct result r = {0};                                                                         \
    long last = -1;                                                                                \
    PRAGMA(omp target __VA_ARGS__ map(r, last) lastprivate(last) if (target : on_device))          \
    LOOP(type, who)                                                                                \
    return r.last = last, r;                                                                       \
  }
#define THREADS(name, type, ...)                                                                   \
  CASE(name, type, omp_get_thread_num, parallel for num_threads(workers) schedule(__VA_ARGS__))
#define TEAMS(name, type, ...)                                                                     \
  CASE(name, type, omp_get_team_num, teams distribute num_teams(workers) dist_schedule(__VA_ARGS__))

THREADS(blocks, int, static)
THREADS(blocks_unsigned, unsigned, monotonic : static)
THREADS(chunks, long, static, chunk)
THREADS(chunks_unsigned, unsigned long, static, chunk)
THREADS(single_iterations, int, static, 1)
TEAMS(team_blocks, int, static)
TEAMS(team_chunks, unsigned long, static, chunk)

// OpenMP leaves it open who gets which of these.
CASE(simd_chunks, int, omp_get_team_num,
     parallel for simd num_threads(workers) schedule(simd : static, chunk))
CASE(both, unsigned, omp_get_num_teams,
     teams distribute parallel for num_teams(workers) dist_schedule(static, 7) schedule(static, chunk))
CASE(both_by_ones, int, omp_get_num_teams,
     teams distribute parallel for num_threads(workers) schedule(static, 1))

// A tool is attached through these, since `omp-tools.h` comes only with clang 19.
static int has_tool;
static int initialize(void) { return has_tool = 1; }
static void finalize(void) {}

void *ompt_start_tool(unsigned version, const char *runtime) {
  static void *tool[3] = {initialize, finalize};
  return getenv("TOOL") ? tool : NULL;
}

int main(void) {
  struct result (*cases[])(int, int, int, int) = {
      blocks,      blocks_unsigned, chunks,      chunks_unsigned, single_iterations,
      team_blocks, team_chunks,     simd_chunks, both,        both_by_ones};
  const int sizes[] = {0, 1, 2, 11, MOST}, chunk_sizes[] = {1, 4, INT_MAX};
  for (int c = 0; c < sizeof cases / sizeof *cases; c++)
    for (int workers = 1; workers <= 3; workers += 2)
      for (int s = 0; s < 5; s++)
        for (int k = 0; k < 3; k++) {
          int trips = sizes[s], chunk = chunk_sizes[k];
          struct result device = cases[c](1, workers, trips, chunk);
          for (int i = 0; i < MOST; i++) CHECK_EQ(device.runs[i], i < trips);
          CHECK(trips == 0 || device.last == trips - 1);
          if (c >= COMPARED) continue;
          struct result host = cases[c](0, workers, trips, chunk);
          CHECK(memcmp(device.owner, host.owner, sizeof host.owner) == 0);
        }
  CHECK_EQ(has_tool, getenv("TOOL") != NULL);
}
