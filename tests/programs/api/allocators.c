// LLVM's extensions for host, shared, device and locked memory, called directly and through libomp.
#include "check.h"

// omp.h does not declare these.
typedef void *allocate_function(size_t size, int device);
typedef void free_function(void *memory, int device);
allocate_function llvm_omp_target_alloc_host, llvm_omp_target_alloc_shared,
    llvm_omp_target_alloc_device;
free_function llvm_omp_target_free_host, llvm_omp_target_free_shared, llvm_omp_target_free_device,
    llvm_omp_target_unlock_mem;
void *llvm_omp_target_lock_mem(void *memory, size_t size, int device);

enum { COUNT = 1000, SIZE = COUNT * sizeof(int) };

static int sum_after_filling_on_device(int *memory) {
  int sum = 0;
#pragma omp target is_device_ptr(memory) map(tofrom : sum)
  for (int i = 0; i < COUNT; i++)
    sum += memory[i] = 2;
  return sum;
}

static void check_device_memory(int *memory) {
  CHECK(memory != NULL);
  CHECK_EQ(sum_after_filling_on_device(memory), 2 * COUNT);
}

static void check_memory_that_both_reach(int *memory) {
  check_device_memory(memory);
  CHECK_EQ(memory[COUNT - 1], 2);
}

static void locked_memory_can_be_mapped(int device) {
  int *memory = calloc(COUNT, sizeof(int));
  CHECK(llvm_omp_target_lock_mem(memory, SIZE, device) != NULL);
#pragma omp target map(tofrom : memory[0 : COUNT])
  memory[COUNT - 1] = 3;
  llvm_omp_target_unlock_mem(memory, device);
  CHECK_EQ(memory[COUNT - 1], 3);
  free(memory);
}

int main(void) {
  int device = omp_get_default_device(), *memory;

  check_memory_that_both_reach(memory = llvm_omp_target_alloc_host(SIZE, device));
  llvm_omp_target_free_host(memory, device);
  check_memory_that_both_reach(memory = llvm_omp_target_alloc_shared(SIZE, device));
  llvm_omp_target_free_shared(memory, device);
  check_device_memory(memory = llvm_omp_target_alloc_device(SIZE, device));
  llvm_omp_target_free_device(memory, device);

  check_memory_that_both_reach(memory = omp_alloc(SIZE, llvm_omp_target_shared_mem_alloc));
  omp_free(memory, llvm_omp_target_shared_mem_alloc);
  check_device_memory(memory = omp_alloc(SIZE, llvm_omp_target_device_mem_alloc));
  omp_free(memory, llvm_omp_target_device_mem_alloc);

  locked_memory_can_be_mapped(device);
}
