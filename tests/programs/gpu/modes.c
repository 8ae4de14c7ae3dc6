// Each iteration runs once, and limits on teams and threads hold, in every execution mode.
#include "check.h"

enum { MOST = 1 << 20 };
static int visits[MOST];

static void check_and_clear(int trips) {
  for (int i = 0; i < MOST; i++)
    CHECK_EQ(visits[i], i < trips);
  memset(visits, 0, sizeof visits);
}

static void spmd(int trips) {
#pragma omp target teams distribute parallel for
  for (int i = 0; i < trips; i++)
    visits[i]++;
}

static void teams_only(int trips) {
#pragma omp target teams distribute
  for (int i = 0; i < trips; i++)
    visits[i]++;
}

// An effect that the optimiser cannot see into keeps a kernel in generic mode.
static int row_start(int row) {
  __asm__ volatile("" ::: "memory");
  return row * 100;
}

static void generic(int trips) {
#pragma omp target teams distribute
  for (int row = 0; row < (trips + 99) / 100; row++) {
    int start = row_start(row);
#pragma omp parallel for
    for (int i = start; i < start + 100; i++)
      if (i < trips)
        visits[i]++;
  }
}

static void limits(int teams, int threads) {
  int seen_teams = 0, seen_threads = 0;
#pragma omp target teams num_teams(teams) thread_limit(threads) map(seen_teams, seen_threads)
#pragma omp parallel
  if (omp_get_team_num() == 0 && omp_get_thread_num() == 0) {
    seen_teams = omp_get_num_teams();
    seen_threads = omp_get_num_threads();
  }
  CHECK(1 <= seen_teams && seen_teams <= teams);
  CHECK(1 <= seen_threads && seen_threads <= threads);
}

int main(void) {
  void (*kernels[])(int) = {spmd, teams_only, generic};
  int trips[] = {0, 1, 33, 1000, 409601, MOST};
  for (int k = 0; k < 3; k++) {
    for (int t = 0; t < 6; t++) {
      kernels[k](trips[t]);
      check_and_clear(trips[t]);
    }
  }
  limits(1, 1);
  limits(2, 1);
  limits(1, 2);
}
