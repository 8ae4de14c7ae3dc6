// A `teams` construct with no clauses has one team with all the threads, and is kept apart from the
// host thread that runs it.
// ENV: KMP_BLOCKTIME=0
// CPU-ONLY
// LLVM-DIFFERS: its kernels have the host's ICVs
#include "check.h"
#include "repeat.h"

static void threads(void) {
  int all = 0, few = 0, many = 0;
#pragma omp target teams map(all, few, many)
  {
#pragma omp parallel reduction(+ : all)
    all += omp_get_level() == 1 && omp_get_num_teams() == 1 && omp_get_team_num() == 0;
#pragma omp parallel num_threads(1) reduction(+ : few)
    few++;
#pragma omp parallel num_threads(1000) reduction(+ : many)
    many++;
  }
  CHECK(all == omp_get_num_procs() && few == 1 && many == all);
}

#define DECLARE(n) long value##n = ++count;
#define ADD(n) sum += ++position * value##n;
// Some captures are passed in registers, and the rest on the stack.
#define CAPTURES(REPEAT)                                                                           \
  {                                                                                                \
    long count = 0, sum = 0;                                                                       \
    REPEAT(DECLARE)                                                                                \
    _Pragma("omp target teams map(sum)") {                                                         \
      long position = 0;                                                                           \
      REPEAT(ADD)                                                                                  \
    }                                                                                              \
    CHECK_EQ(sum, count * (count + 1) * (2 * count + 1) / 6);                                      \
  }

// The construct's reduction and the barrier for `lastprivate` must not wait for the host's task.
static void beside_a_host_task(void) {
  omp_event_handle_t event;
  int sum = 0, last = 5;
#pragma omp task detach(event)
  {}
#pragma omp target teams distribute reduction(+ : sum)
  for (int i = 0; i < 10; i++) sum += i;
#pragma omp target teams map(last)
#pragma omp distribute firstprivate(sum) lastprivate(last)
  for (int i = 0; i < 10; i++) last = sum + i;
  omp_fulfill_event(event);
#pragma omp taskwait
  CHECK(sum == 45 && last == 54);
}

#pragma omp begin declare target
static void change_icvs(void) { omp_set_num_threads(1), omp_set_schedule(omp_sched_guided, 7); }
#pragma omp end declare target

static void icvs(void) {
  int before = omp_get_max_threads(), chunk;
  omp_sched_t kind;
#pragma omp target teams
  change_icvs();
  omp_get_schedule(&kind, &chunk);
  CHECK(omp_get_max_threads() == before && kind == omp_sched_static);
}

int main(void) {
  threads();
  CAPTURES(REPEAT_3) CAPTURES(REPEAT_6) CAPTURES(REPEAT_30)
  icvs();
  beside_a_host_task();
  threads();
}
