// When a construct returns before its kernel has run. A stand-in runs a kernel only at a wait.
#include "stand_in_log.h"
#include "usage.h"

#include <dlfcn.h>
#include <sys/wait.h>

void *llvm_omp_target_alloc_host(size_t size, int device);
void *llvm_omp_target_alloc_shared(size_t size, int device);
void *llvm_omp_target_lock_mem(void *memory, size_t size, int device);
void llvm_omp_target_unlock_mem(void *memory, int device);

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
  CHECK_EQ(kernels_waiting(), 99); // the first was not yet a chain
}

static void chain_with_uploads(void) {
  char *data = calloc(1, MIB);
#pragma omp target enter data map(alloc : data[0 : MIB])
  for (; steps < 3; steps++) {
#pragma omp target nowait depend(inout : counts) map(always, to : data[0 : MIB])
    counts[LENGTH - 1] += data[0] + 1;
  }
#pragma omp taskwait
  CHECK(kernels_waiting() > 0);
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

// While the program has an address or a queue of the device's, it may use that at any time.
static void holds(const char *way) {
  static char page[4096] __attribute__((aligned(4096)));
  long *pointer = counts, *allocated = NULL;
  int device = IS(on_other_device);
  omp_interop_t object = omp_interop_none;
  check_runs_ahead();
  if (IS(allocated) || IS(on_other_device)) {
    CHECK(allocated = omp_target_alloc(64, device));
    omp_target_free(omp_target_alloc(64, device), device);
    CHECK_EQ(omp_target_memcpy(allocated, page, 64, 0, 0, device, omp_get_initial_device()), 0);
#pragma omp target device(device) map(allocated)
    allocated[0]++;
  } else if (IS(pinned)) {
    CHECK(allocated = llvm_omp_target_alloc_host(64, 0));
  } else if (IS(shared)) {
    CHECK(allocated = llvm_omp_target_alloc_shared(64, 0));
  } else if (IS(locked)) {
    CHECK(llvm_omp_target_lock_mem(page, sizeof page, 0));
  } else if (IS(mapped_pointer)) {
    CHECK(omp_get_mapped_ptr(counts, 0) == omp_get_mapped_ptr(counts, 0));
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

  if (allocated) {
    omp_target_free(allocated, device);
  } else if (IS(locked)) {
    llvm_omp_target_unlock_mem(page, 0);
  } else if (IS(interop)) {
#pragma omp interop destroy(object)
  } else {
#pragma omp target exit data map(from : counts)
#pragma omp target enter data map(to : counts)
  }
  check_runs_ahead();
}

// The program can follow an attached pointer, and keep its value after the holder has gone.
static void attached(const char *way) {
  struct { long *address; } holder = {counts};
#pragma omp target data map(holder)
  {
    CHECK(!IS(later) || omp_get_mapped_ptr(&holder, 0));
#pragma omp target data map(holder.address[0 : LENGTH])
    CHECK(IS(later) || omp_get_mapped_ptr(&holder, 0));
  }
  check_all_waits();
}

// A kernel gives away an address, openly or in disguise.
static void leaks(const char *way) {
  unsigned long mask = IS(openly) ? 0 : -1, word, first;
#pragma omp target map(from : word)
  word = mask ^ (unsigned long)counts;
  if (IS(openly))
    return check_all_waits();
  check_runs_ahead();
  omp_target_memcpy(&first, (void *)~word, sizeof first, 0, 0, omp_get_initial_device(), 0);
  CHECK_EQ(first, steps);
  check_runs_ahead();
}

// Another library allocates host memory that kernels reach.
static void foreign(const char *way, const char *library) {
  struct { long *address; } holder;
  struct { unsigned long words[1000]; } large;
  check_runs_ahead();
  long *address = ((long *(*)(void))dlsym(dlopen(library, RTLD_NOW), "allocate"))();
  holder.address = address, large.words[500] = ~(unsigned long)address, *address = 0;
  if (IS(argument)) {
#pragma omp target is_device_ptr(address)
    address[0]++;
  } else if (IS(private)) {
#pragma omp target firstprivate(holder)
    holder.address[0]++;
  } else if (IS(mapped)) {
#pragma omp target map(to : holder)
    holder.address[0]++;
  } else if (IS(hidden)) {
#pragma omp target map(to : large)
    ++*(long *)~large.words[500];
  } else if (IS(routine)) {
    long one = 1;
    omp_target_memcpy(address, &one, sizeof one, 0, 0, 0, omp_get_initial_device());
  } else if (IS(asked)) {
    // LLVM 19's runtime, against which this is linked, lacks the routine.
    int (*is_accessible)(void *, size_t, int) = dlsym(RTLD_DEFAULT, "omp_target_is_accessible");
    *address = is_accessible(address, sizeof *address, 0);
  } else {
    return check_runs_ahead();
  }
  CHECK_EQ(*address, 1);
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

// A kernel may be waiting for another thread's construct, which must not be queued behind it.
static void team(void) {
  check_runs_ahead();
#pragma omp parallel num_threads(2)
#pragma omp master
  for (int i = 0; i < 20; i++) {
    step();
    CHECK_EQ(kernels_waiting(), 0);
  }
  check_runs_ahead();
}

// The same holds for the construct of a task that has yet to start.
static void unfinished_task(void) {
  omp_event_handle_t event;
  int order;
#pragma omp task detach(event) depend(out : order)
  {}
#pragma omp target nowait depend(in : order)
  {}
  check_all_waits();
  omp_fulfill_event(event);
#pragma omp taskwait
  for (int i = 0; i < 20; i++)
    step();
  check_runs_ahead();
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
  CASE(chain_with_uploads)();
  CASE(depth)();
#ifdef NAMES_A_DRIVER
  check_all_waits();
  dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
#endif
  CASE(sources)();
  CASE(copies_back)();
  CASE(holds)(argv[2]);
  CASE(attached)(argv[2]);
  CASE(leaks)(argv[2]);
  CASE(foreign)(argv[2], getenv("LIBRARY"));
  CASE(threads)();
  CASE(team)();
  CASE(unfinished_task)();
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
