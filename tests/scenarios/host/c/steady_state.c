// Repeats common constructs after a warm-up, and checks that they then allocate nothing on the heap.
// Two marker calls bracket the repeats for strace.
#include "check.h"

#include <errno.h>
#include <unistd.h>

enum { WARM_UP = 10, REPEATS = 1000, LENGTH = 64 };

// Volatile, since the compiler assumes that only it knows what malloc does.
static volatile long allocations;

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t);

void *malloc(size_t size) { return allocations++, __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return allocations++, __libc_calloc(count, size); }
void *realloc(void *block, size_t size) { return allocations++, __libc_realloc(block, size); }
int posix_memalign(void **block, size_t alignment, size_t size) {
  allocations++;
  return (*block = __libc_memalign(alignment, size)) ? 0 : ENOMEM;
}

static void run_constructs(int *resident, int *count) {
  int input[LENGTH] = {1}, output[LENGTH], on_device;
#pragma omp target
  {}
#pragma omp target
  resident[0]++;
#pragma omp target map(to : input) map(from : output, on_device) map(tofrom : count[0 : 1])
  {
    on_device = !omp_is_initial_device();
    output[0] = input[0];
    ++*count;
  }
#pragma omp target update from(resident[0 : LENGTH])
  CHECK(on_device && output[0] == 1 && resident[0] == *count);
}

int main(void) {
  int resident[LENGTH] = {0}, count = 0;
  long at_start = allocations;
#pragma omp target enter data map(to : resident)
  for (int i = 0; i < WARM_UP; i++)
    run_constructs(resident, &count);
  long after_warm_up = allocations;
  CHECK(after_warm_up > at_start);

  access("steady-state-marker", F_OK);
  for (int i = 0; i < REPEATS; i++)
    run_constructs(resident, &count);
  access("steady-state-marker", F_OK);

  CHECK_EQ(allocations - after_warm_up, 0);
  CHECK_EQ(count, WARM_UP + REPEATS);
}
