// The kernel uses host memory in place.
#include "check.h"

#pragma omp requires unified_shared_memory

int main(void) {
  int on_stack[2] = {3, 4}, *on_heap = calloc(100, sizeof(int));
#pragma omp target map(on_stack, on_heap[0 : 100])
  on_heap[99] = on_stack[0]++ * on_stack[1];
  CHECK_EQ(on_heap[99], 12);
}
