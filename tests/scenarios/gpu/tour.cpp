// Reaches most of the driver's functions, and exits with 3 if a routine reports a failure.
#include "check.h"

#include <unistd.h>
#include <vector>

extern "C" {
void *llvm_omp_target_alloc_shared(size_t size, int device);
void *omp_target_memset(void *memory, int value, size_t size, int device);
void *llvm_omp_target_lock_mem(void *memory, size_t size, int device);
void llvm_omp_target_unlock_mem(void *memory, int device);
}

static void require(bool succeeded) {
  if (!succeeded)
    _exit(3);
}

int offset = 3;
#pragma omp declare target(offset)

int main() {
  int host = omp_get_initial_device();
  std::vector<int> values(1 << 19, 1);
  int *data = values.data(), count = values.size(), sum = 0;
#pragma omp target teams distribute parallel for map(data[0 : count]) reduction(+ : sum)
  for (int i = 0; i < count; i++)
    sum += data[i] += offset;
  CHECK(sum == 4 * count && data[0] == 4 && data[count - 1] == 4);

  int *first = (int *)omp_target_alloc(64, 0), *second = (int *)omp_target_alloc(64, 1);
  int *shared = (int *)llvm_omp_target_alloc_shared(64, 0);
  require(first && second && shared && llvm_omp_target_lock_mem(data, 64, 0));
  require(omp_target_memset(first, 1, 64, 0));
  require(omp_target_memcpy(first, data, 4, 0, 0, 0, host) == 0);
  require(omp_target_memcpy(second, first, 64, 0, 0, 1, 0) == 0);
  size_t volume[] = {2, 1}, origin[] = {0, 0}, shape[] = {4, 1};
  size_t wide[] = {4, 4};
  require(omp_target_memcpy_rect(shared, second, sizeof(int), 2, volume, origin, origin, shape,
                                 wide, host, 1) == 0);
  CHECK(shared[0] == 4 && shared[1] == 0x01010101);
  llvm_omp_target_unlock_mem(data, 0);
}
