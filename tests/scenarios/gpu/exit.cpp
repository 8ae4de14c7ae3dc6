// The driver starts at the first region, so its exit handler comes before the program's older ones.
#include "check.h"

static int values[1 << 20];
static void *block;

static void add_one() {
#pragma omp target teams distribute parallel for
  for (int i = 0; i < 1 << 20; i++)
    values[i]++;
}

static struct Older {
  ~Older() {
    add_one();
    printf("the destructor saw %d\n", values[0]);
  }
} older;

// Runs after every exit handler, and so after the driver's.
__attribute__((destructor)) static void release() {
  omp_target_free(block, 0);
#pragma omp target exit data map(delete : block)
}

int main() {
  atexit(add_one);
  block = omp_target_alloc(1 << 30, 0);
#pragma omp target enter data map(to : block)
  add_one();
  return 7;
}
