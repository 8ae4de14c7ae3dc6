// The cost of starting: this program has one target region, which runs SIZE times.
#include "support/bench.h"

#include <spawn.h>
#include <sys/wait.h>

extern char **environ;

static void run_regions(long count) {
  long done = 0;
  for (long i = 0; i < count; i++) {
#pragma omp target map(done)
    done += !omp_is_initial_device();
  }
  CHECK_EQ(done, count);
}

static void whole_process(struct bench *b) {
  char count[32];
  snprintf(count, sizeof count, "%ld", b->size);
  char *arguments[] = {"process", "child", count, NULL};
  b->fixed_iterations = b->fixed_iterations ? b->fixed_iterations : 5;
  TIMED(b) {
    pid_t child;
    int status;
    CHECK_EQ(posix_spawn(&child, "/proc/self/exe", NULL, NULL, arguments, environ), 0);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
  }
}

// Not getrusage, whose peak includes that of the process that started this one.
static void peak_memory(struct bench *b) {
  run_regions(b->size);
  FILE *status = fopen("/proc/self/status", "r");
  CHECK(status);
  char line[256];
  long kib = 0;
  while (fgets(line, sizeof line, status))
    sscanf(line, "VmHWM: %ld", &kib);
  fclose(status);
  CHECK(kib > 0);
  printf("%ld bytes\n", kib * 1024);
}

int main(int argc, char **argv) {
  if (is_case(argc, argv, "child") && argc > 2) {
    run_regions(atol(argv[2]));
    return 0;
  }
  static const struct bench_case cases[] = {
      {"process", whole_process, "ns/process", "1 10"},
      {"peak-memory", peak_memory, "bytes", "1 10"},
      {0},
  };
  return bench_main(argc, argv, cases);
}
