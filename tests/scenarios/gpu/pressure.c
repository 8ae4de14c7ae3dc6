// Blocks of growing size, on a GPU that can hold the last only when the pool holds nothing else.
#include "check.h"

int main(void) {
  size_t sizes[] = {8, 12, 250};
  for (int i = 0; i < 3; i++) {
    void *block = omp_target_alloc(sizes[i] << 20, 0);
    CHECK(block);
    omp_target_free(block, 0);
  }
}
