// On the CPU device, a bare kernel runs as a league with the size of the grid's first dimension.
// COMPILERS: clang-22 clang-23
// CPU-ONLY
// ENV: KMP_TEAMS_THREAD_LIMIT=16
#include "check.h"

int main(void) {
  int runs[4] = {0}, step = 5;
#pragma omp target teams ompx_bare num_teams(3, 1, 1) thread_limit(2, 1, 1) map(tofrom : runs)
  runs[omp_get_team_num()] += step;
  CHECK(runs[0] == 5 && runs[1] == 5 && runs[2] == 5 && runs[3] == 0);
}
