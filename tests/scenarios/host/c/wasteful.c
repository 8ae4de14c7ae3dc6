// One wasteful habit for each case, and a case that has none. The tests name lines by their tags.
#include "check.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

enum { N = 1 << 16, STEPS = 10 };
static double in[N], out[N];

static void resends_and_fetches_its_input(void) {
  for (int step = 0; step < STEPS; step++) {
#pragma omp target map(in) map(from : out) // loop
    for (int i = 0; i < N; i++)
      out[i] = in[i] + step;
  }
}

static void repeats_updates(void) {
#pragma omp target data map(alloc : in, out)
  for (int step = 0; step < STEPS; step++) {
#pragma omp target update to(in) // resend
#pragma omp target
    for (int i = 0; i < N; i++)
      out[i] = in[i];
#pragma omp target update from(out) // refetch
  }
}

static void moves_data_for_no_kernel(void) {
#pragma omp target enter data map(to : in) // idle
#pragma omp target exit data map(release : in)
#pragma omp target enter data map(alloc : out)
#pragma omp target exit data map(from : out) // blank
}

// Each transfer differs from the last in one element, which no sample meets.
static void wastes_nothing(void) {
#pragma omp target data map(alloc : in, out)
  for (int step = 1; step <= STEPS; step++) {
    in[1001] = step;
#pragma omp target update to(in)
#pragma omp target
    for (int i = 0; i < N; i++)
      out[i] = in[i];
#pragma omp target update from(out)
    CHECK_EQ(out[1001], step);
  }
}

// The kernel changes the data once, so dropping the copy back would lose that.
static void settles(void) {
  for (int step = 0; step < STEPS; step++) {
#pragma omp target map(out)
    out[0] = 1;
  }
}

// The pointer's host value is the same at each attachment, but that is not what is sent.
static void attaches(void) {
  struct {
    double *values;
  } holder = {in};
#pragma omp target data map(holder)
  for (int step = 0; step < 200; step++) {
    in[0] = step + 1;
#pragma omp target map(to : holder.values[0 : 1 + step])
    holder.values[0] = 0;
  }
}

// A `target data` around the loop would not stop these copies, and the small one is not worth a word.
static void forces(void) {
  int few[12] = {0};
#pragma omp target data map(alloc : in, few)
  for (int step = 0; step < STEPS; step++) {
#pragma omp target map(always, to : in, few) // forces
    in[0] = few[0];
  }
}

static void small_region(void) {
  int ran = 0;
#pragma omp target map(ran)
  ran = !omp_is_initial_device();
  CHECK(ran);
}

static long resident_pages(void) {
  long pages = 0;
  FILE *file = fopen("/proc/self/statm", "r");
  CHECK(file && fscanf(file, "%*d %ld", &pages) == 1);
  fclose(file);
  return pages;
}

// Prints by how many KiB the process grows over `count` regions on ever new addresses.
static void runs_long(long count) {
  char *bytes = malloc(count);
  long before = 0;
  for (long i = 0; i < count; i++) {
    if (i == 1) // The first has loaded the libraries.
      before = resident_pages();
#pragma omp target map(alloc : bytes[i : 1])
    {}
  }
  printf("%ld\n", (resident_pages() - before) * (getpagesize() / 1024));
}

int main(int argc, char **argv) {
  for (int i = 0; i < N; i++)
    in[i] = i;
  if (is_case(argc, argv, "loop"))
    resends_and_fetches_its_input();
  if (is_case(argc, argv, "updates"))
    repeats_updates();
  if (is_case(argc, argv, "idle"))
    moves_data_for_no_kernel();
  if (is_case(argc, argv, "frugal"))
    wastes_nothing();
  if (is_case(argc, argv, "settles"))
    settles();
  if (is_case(argc, argv, "asks-address")) {
#pragma omp target data map(out) use_device_addr(out)
    {}
  }
  if (is_case(argc, argv, "attaches") || is_case(argc, argv, "asks-address"))
    attaches();
  if (is_case(argc, argv, "forces"))
    forces();
  if (is_case(argc, argv, "long"))
    runs_long(atol(argv[2]));
  if (is_case(argc, argv, "threads")) {
#pragma omp parallel num_threads(2)
    {
      omp_set_default_device(omp_get_thread_num());
      small_region();
    }
  }
  if (is_case(argc, argv, "fork")) {
    small_region();
    pid_t child = fork();
    small_region();
    if (child)
      waitpid(child, NULL, 0);
  }
  if (is_case(argc, argv, "killed")) {
    small_region();
    raise(SIGKILL);
  }
#line 900 "odd \"name\" \\ \033[31m.c"
  if (is_case(argc, argv, "odd")) {
#pragma omp target
    {}
  }
  return is_case(argc, argv, "fails") ? 7 : 0;
}
