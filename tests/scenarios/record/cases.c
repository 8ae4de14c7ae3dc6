// Kernels that are awkward to record on a CPU device. The argument chooses one.
#include "check.h"
#include <signal.h>
#include <unistd.h>

enum { N = 1 << 19 };
static int data[N];

#pragma omp declare target
static int calls;
static int twice(int x) { return calls += 2 * x; }
static int (*volatile chosen)(int);
#pragma omp end declare target

static void statics(void) {
#pragma omp target
  chosen = twice;
  for (int step = 1; step <= 2; step++) {
#pragma omp target parallel for map(data[0 : 8])
    for (int i = 0; i < 8; i++) {
#pragma omp critical
      data[0] = chosen(1);
    }
    CHECK_EQ(data[0], 16 * step);
  }
}

static void process_id(void) {
#pragma omp target map(data)
  data[N - 1] = getpid();
}

static void geometry(void) {
#pragma omp target teams
#pragma omp parallel
  if (omp_get_team_num() + omp_get_thread_num() == 0)
    printf("%d teams of %d\n", omp_get_num_teams(), omp_get_num_threads());
}

static void crash(void) {
  data[0] = SIGSEGV;
#pragma omp target map(data[0 : 1])
  raise(data[0]);
}

static void large(void) {
#pragma omp target map(data)
  for (int i = 0; i < N; i++)
    data[i] = i;
  CHECK_EQ(data[N - 1], N - 1);
}

static void stray(void) {
  int *unmapped = data;
#pragma omp target
  unmapped[0] = 1;
}

// Each thread maps, changes and frees memory while the others' launches are being recorded.
static void threads(void) {
#pragma omp parallel for num_threads(4)
  for (int round = 0; round < 40; round++) {
    int *own = omp_target_alloc(sizeof data, 0), sum = 0;
    omp_target_memset(own, 1, sizeof data, 0);
#pragma omp target is_device_ptr(own) map(sum)
    for (int i = 0; i < N; i++)
      sum += own[i]++ & 1;
    CHECK_EQ(sum, N);
    omp_target_free(own, 0);
  }
}

int main(int argc, char **argv) {
  const struct {
    const char *name;
    void (*run)(void);
  } cases[] = {{"statics", statics}, {"process_id", process_id}, {"geometry", geometry},
               {"crash", crash},     {"large", large},           {"stray", stray},
               {"threads", threads}};
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
    if (strcmp(argv[1], cases[i].name) == 0)
      cases[i].run();
}
