// The runtime's own threads do not keep alive a process whose main thread has ended.
// COMPILERS: clang-22
// CPU-ONLY
// ENV: OFFLOAD_COPY_THREADS=4
// TIMEOUT: 30
// NOT-CHECKED: the checker starts no copy threads
#include "usage.h"

int main(void) {
  size_t size = 80 * MIB;
  char *data = calloc(size, 1);
#pragma omp target map(to : data[0 : size])
  data[0]++;
  CHECK(count_entries("/proc/self/task") > 1);
  pthread_exit(NULL);
}
