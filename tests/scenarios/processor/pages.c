// Prints the size of a page, having checked that the system enforces it, and that data which ends with a page
// can be mapped.
#include "check.h"

#include <sys/mman.h>
#include <unistd.h>

int main(void) {
  long page = sysconf(_SC_PAGESIZE);
  char *bytes = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK_EQ(mprotect(bytes + page / 2, page, PROT_NONE), -1);
  CHECK_EQ(mprotect(bytes + page, page, PROT_NONE), 0);
#pragma omp target map(bytes[0 : page])
  bytes[page - 1] = !omp_is_initial_device();
  CHECK(bytes[page - 1]);
  printf("%ld\n", page);
}
