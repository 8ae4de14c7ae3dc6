// When a construct returns before its kernel has run. A stand-in runs a kernel only at a wait.
#include "stand_in_log.h"
#include "usage.h"

#include <sys/wait.h>

void *llvm_omp_target_alloc_host(size_t size, int device);
void *llvm_omp_target_alloc_shared(size_t size, int device);
void *llvm_omp_target_lock_mem(void *memory, size_t size, int device);

#define IS(name) (strcmp(way, #name) == 0)

enum { LENGTH = 8 };

static long counts[LENGTH], steps;

static void step(void) {
  steps++;
#pragma omp target teams distribute parallel for
  for (int i = 0; i < LENGTH; i++)
    counts[i]++;
}

static void check_counts(void) {
  counts[LENGTH - 1] = -1;
#pragma omp target update from(counts)
  CHECK_EQ(counts[LENGTH - 1], steps);
}

static void check_runs_ahead(void) {
  int before = kernels_waiting();
  step();
  CHECK_EQ(kernels_waiting(), before + 1);
}

static void check_all_waits(void) {
  CHECK_EQ(kernels_waiting(), 0);
  step();
  CHECK_EQ(kernels_waiting(), 0);
}

// 1,010 kernels, ten of them reductions.
static void time_loop(void) {
  for (int round = 0; round < 10; round++) {
    for (int i = 0; i < 100; i++)
      step();
    long sum = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum)
    for (int i = 0; i < LENGTH; i++)
      sum += counts[i];
    CHECK_EQ(sum, LENGTH * steps);
  }
}

static void chain(void) {
  for (; steps < 100; steps++) {
#pragma omp target nowait depend(inout : counts)
    counts[LENGTH - 1] = counts[LENGTH - 1] == steps ? steps + 1 : -5;
  }
#pragma omp taskwait
  CHECK_EQ(kernels_waiting(), 100);
}

static void depth(void) {
  for (; steps < 1100; steps++) {
#pragma omp target
    counts[LENGTH - 1]++;
  }
  CHECK(kernels_waiting() > 0 && kernels_waiting() < 1100);
}

// The host overwrites each source as soon as the construct has returned.
static void sources(void) {
  for (size_t size = 8; size <= 8 * MIB; size *= 16) {
    long length = size / sizeof(long), *mapped = calloc(size, 1), *updated = calloc(size, 1);
    struct { long value[4]; } private = {{1}};
    mapped[length - 1] = updated[length - 1] = 1;
#pragma omp target enter data map(alloc : updated[0 : length])
#pragma omp target update to(updated[0 : length])
    updated[length - 1] = -1;
#pragma omp target map(to : mapped[0 : length]) firstprivate(private)
    counts[LENGTH - 1] += mapped[length - 1] + updated[length - 1] + private.value[0];
    mapped[length - 1] = private.value[0] = -1;
#pragma omp target exit data map(delete : updated[0 : length])
    steps += 3;
    CHECK(size > 256 << 10 || kernels_waiting() > 0);
    free(mapped), free(updated);
  }
}

static void copies_back(void) {
  int result = 0;
  check_runs_ahead();
#pragma omp target map(from : result)
  result = counts[0];
  CHECK_EQ(result, steps);
  check_runs_ahead();
#pragma omp target map(always, from : counts)
  {}
  CHECK_EQ(counts[0], steps);
  check_runs_ahead();
#pragma omp target exit data map(from : counts)
  CHECK_EQ(counts[0], steps);
#pragma omp target enter data map(to : counts)
}

// Once the program has an address or a queue of the device's, it may use that at any time.
static void holds(const char *way) {
  static char page[4096] __attribute__((aligned(4096)));
  long *pointer = counts;
  omp_interop_t object = omp_interop_none;
  check_runs_ahead();
  if (IS(allocated)) {
    CHECK(omp_target_alloc(64, 0));
  } else if (IS(on_other_device)) {
    CHECK(omp_target_alloc(64, 1));
  } else if (IS(pinned)) {
    CHECK(llvm_omp_target_alloc_host(64, 0));
  } else if (IS(shared)) {
    CHECK(llvm_omp_target_alloc_shared(64, 0));
  } else if (IS(locked)) {
    CHECK(llvm_omp_target_lock_mem(page, sizeof page, 0));
  } else if (IS(mapped_pointer)) {
    CHECK(omp_get_mapped_ptr(counts, 0));
  } else if (IS(device_pointer)) {
#pragma omp target data use_device_ptr(pointer)
    CHECK(pointer != counts && kernels_waiting() == 0);
  } else if (IS(device_address)) {
#pragma omp target data use_device_addr(counts)
    CHECK(pointer != counts && kernels_waiting() == 0);
  } else {
#pragma omp interop init(targetsync : object)
  }
  check_all_waits();
}

// A kernel gives away an address in disguise, so that it comes as another library's memory would.
static void foreign(const char *way) {
  struct { long *address; } holder;
  unsigned long disguised;
#pragma omp target map(from : disguised)
  disguised = ~(unsigned long)counts;
  long *address = holder.address = (long *)~disguised, first;
  check_runs_ahead();
  if (IS(argument)) {
#pragma omp target is_device_ptr(address)
    address[0]++;
  } else if (IS(private)) {
#pragma omp target firstprivate(holder)
    holder.address[0]++;
  } else if (IS(mapped)) {
#pragma omp target enter data map(to : holder)
  } else if (IS(copied_back)) {
#pragma omp target map(from : holder)
    holder.address = counts;
  } else {
    omp_target_memcpy(&first, address, sizeof first, 0, 0, omp_get_initial_device(), 0);
    CHECK_EQ(first, steps);
  }
  check_all_waits();
}

static void *step_and_check(void *unused) {
  check_counts();
  step();
  return NULL;
}

static void threads(void) {
  check_runs_ahead();
  run_threads(1, step_and_check);
  check_counts();
  for (int i = 0; i < 20; i++)
    step();
  check_runs_ahead();
  steps++;
#pragma omp target nowait
  counts[LENGTH - 1] = counts[LENGTH - 1] == steps - 1 ? steps : -5;
#pragma omp taskwait
}

static void forks(void) {
  check_runs_ahead();
  if (fork() == 0)
    _exit(0);
  CHECK_EQ(kernels_waiting(), 0);
  wait(NULL);
}

static void faulty(void) {
#pragma omp target
  counts[0]++;
}

int main(int argc, char **argv) {
#define CASE(name) if (is_case(argc, argv, #name)) name
#pragma omp target enter data map(to : counts)
  CASE(time_loop)();
  CASE(chain)();
  CASE(depth)();
  CASE(sources)();
  CASE(copies_back)();
  CASE(holds)(argv[2]);
  CASE(foreign)(argv[2]);
  CASE(threads)();
  CASE(forks)();
  if (is_case(argc, argv, "fault")) {
    step();
    faulty();
    step();
    if (argc > 2)
      return 0;
  }
  check_counts();
}
