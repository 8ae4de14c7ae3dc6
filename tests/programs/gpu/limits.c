// Kernels get the stack, heap and dynamic shared memory that were asked for.
// BACKENDS: cuda amdgpu
// FLAGS: -fopenmp-extensions
// RUN: LIBOMPTARGET_STACK_SIZE=16384 stack
// RUN: LIBOMPTARGET_HEAP_SIZE=134217728 heap
// RUN: shared 1024
// RUN: shared 60000
// LLVM-DIFFERS: release 19 cannot go past 48 KiB
#include "check.h"

#pragma omp begin declare target
// The result depends on the order of the calls, so the recursion stays.
static unsigned descend(unsigned depth) { return depth ? (descend(depth - 1) ^ depth) * 3 : 1; }
#pragma omp end declare target

static void stack(unsigned depth) {
  unsigned result = 0;
#pragma omp target map(result)
  result = descend(depth);
  CHECK_EQ(result, descend(depth));
}

static void heap(size_t size) {
  int last = 0;
#pragma omp target map(last)
  {
    volatile char *memory = malloc(size);
    if (memory) {
      memory[size - 1] = 7;
      last = memory[size - 1];
    }
    free((void *)memory);
  }
  CHECK_EQ(last, 7);
}

static void shared(int bytes) {
  long sum = 0;
#pragma omp target parallel ompx_dyn_cgroup_mem(bytes) map(sum)
  {
#if defined(__NVPTX__) || defined(__AMDGPU__)
    volatile char *memory = llvm_omp_target_dynamic_shared_alloc();
#else
    static char memory[1 << 16];
#endif
#pragma omp for
    for (int i = 0; i < bytes; i++)
      memory[i] = 2;
    if (omp_get_thread_num() == 0)
      for (int i = 0; i < bytes; i++)
        sum += memory[i];
  }
  CHECK_EQ(sum, 2L * bytes);
}

int main(int argc, char **argv) {
  if (is_case(argc, argv, "stack"))
    stack(100 * argc);
  else if (is_case(argc, argv, "heap"))
    heap(32 << 20);
  else
    shared(atoi(argv[2]));
}
