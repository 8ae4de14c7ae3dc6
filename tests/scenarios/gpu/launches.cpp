// Launches of every shape. Whatever a kernel is given a pointer to holds a known value.
#include "check.h"

struct Counter {
  int value;
  Counter(int first) : value(first) { asm volatile(""); }
  ~Counter() { asm volatile(""); }
};

#pragma omp begin declare target
Counter usual(1);
__attribute__((init_priority(900))) Counter later(2);
__attribute__((init_priority(200))) Counter sooner(3);
#pragma omp end declare target

int twice(int x) { return 2 * x; }
int thrice(int x) { return 3 * x; }
#pragma omp declare target enter(twice, thrice) indirect

// An effect that the optimiser cannot see into keeps a kernel in generic mode.
static int opaque(int x) {
  asm volatile("" ::: "memory");
  return x;
}

static int cells[64];

static void loops(long trips, int teams, int threads) {
#pragma omp target teams distribute parallel for
  for (long i = 0; i < trips; i++)
    if (i < 64)
      cells[i]++;
#pragma omp target teams distribute parallel for num_teams(teams)
  for (long i = 0; i < trips; i++)
    if (i < 64)
      cells[i]++;
#pragma omp target teams distribute parallel for thread_limit(threads)
  for (long i = 0; i < trips; i++)
    if (i < 64)
      cells[i]++;
#pragma omp target teams distribute parallel for num_threads(200)
  for (long i = 0; i < trips; i++)
    if (i < 64)
      cells[i]++;
#pragma omp target teams distribute
  for (long i = 0; i < trips; i++)
    if (i < 64)
      cells[i]++;
#pragma omp target teams distribute thread_limit(threads)
  for (long i = 0; i < trips; i++)
    if (i < 1) {
      int step = opaque(1);
#pragma omp parallel for
      for (int j = 0; j < 64; j++)
        cells[j] += step;
    }
}

static void regions(int teams, int threads) {
#pragma omp target
  cells[0] += usual.value + later.value + sooner.value;
#pragma omp target parallel num_threads(threads)
#pragma omp single
  cells[0]++;
#pragma omp target teams
  if (omp_get_team_num() == 0)
    cells[0]++;
#pragma omp target teams num_teams(teams) thread_limit(threads) ompx_dyn_cgroup_mem(1000)
  if (omp_get_team_num() == 0)
    cells[0] += opaque(1);
}

static void arguments(int (*function)(int)) {
  char small = 7;
  float real = 1.5f;
  double sum = 10, product = 2;
  struct {
    int first, second;
  } pair = {8, 9};
  int *inner = cells + 4, *null = nullptr;
#pragma omp target teams distribute parallel for firstprivate(pair) map(inner[0 : 8]) device(1)    \
    reduction(+ : sum) reduction(* : product)
  for (int i = 0; i < 8; i++) {
    inner[i] += small + pair.second + !null;
    sum += real;
    product *= 2;
  }
  CHECK(sum == 22 && product == 512);
#pragma omp target
  cells[0] = function(cells[1]);
}

int main() {
  for (long trips : (long[]){0, 1, 31, 1024, 102400, 102401, 300000, 409599, 409600, 1 << 20})
    loops(trips, 7, 100);
  loops(5000, 70000, 5000);
  regions(3, 64);
  regions(5000, 2000);
  arguments(thrice);
  long sum = 0;
  for (int cell : cells)
    sum = sum * 3 % 1000003 + cell;
  printf("%ld\n", sum);
}
