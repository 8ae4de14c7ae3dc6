// Sixteen threads map the same data, and parts of it, while its count passes through zero.
// COMPILERS: clang-19 clang-22
// LLVM-DIFFERS: it has these races
// RUN: updates
// RUN: copies
// RUN: attachments
#include "usage.h"

enum { THREADS = 16, TURNS = 150, LARGE = 1 << 16 };
static int counters[THREADS], constants[LARGE];
static struct {
  int length, *values;
} list = {LARGE, constants};

// Without pauses some thread would always hold a reference.
static void pause_briefly(unsigned *seed) { usleep(rand_r(seed) % 400); }

// Each thread has its own counter, in an array that the last to leave copies back.
static void *count(void *number) {
  unsigned seed = (long)number, mine = seed;
  for (int turn = 0; turn < TURNS; turn++) {
#pragma omp target map(counters)
    counters[mine]++;
    pause_briefly(&seed);
#pragma omp target data map(counters)
#pragma omp target map(counters[mine : 1])
    counters[mine]++;
  }
  return NULL;
}

// Otherwise an unfinished copy would find the right data in recycled memory.
static void spoil_recycled_memory(void) {
  int *scratch = malloc(sizeof constants);
#pragma omp target map(alloc : scratch[0 : LARGE])
  scratch[LARGE - 1] = -1;
  free(scratch);
}

static void *read_copy(void *number) {
  unsigned seed = (long)number;
  for (int turn = 0; turn < TURNS; turn++) {
    int last = 0, first = rand_r(&seed) % LARGE;
#pragma omp target data map(to : constants)
#pragma omp target map(to : constants[first : LARGE - first]) map(from : last)
    last = constants[LARGE - 1];
    CHECK_EQ(last, LARGE - 1);
    spoil_recycled_memory();
    pause_briefly(&seed);
  }
  return NULL;
}

static void *follow_pointer(void *number) {
  unsigned seed = (long)number;
  size_t on_host = (size_t)constants;
  for (int turn = 0; turn < TURNS; turn++) {
    int last = 0;
#pragma omp target map(to : list, list.values[0 : LARGE]) map(from : last)
    last = (size_t)list.values == on_host ? -1 : list.values[list.length - 1];
    CHECK_EQ(last, LARGE - 1);
    pause_briefly(&seed);
  }
  return NULL;
}

int main(int argc, char **argv) {
  for (int i = 0; i < LARGE; i++)
    constants[i] = i;
  if (is_case(argc, argv, "updates")) {
    run_threads(THREADS, count);
    for (int i = 0; i < THREADS; i++)
      CHECK_EQ(counters[i], 2 * TURNS);
  } else {
    run_threads(THREADS, is_case(argc, argv, "copies") ? read_copy : follow_pointer);
  }
  CHECK(!is_present(counters) && !is_present(constants) && !is_present(&list));
  CHECK(list.values == constants);
}
