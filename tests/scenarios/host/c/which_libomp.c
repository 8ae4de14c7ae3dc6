// Offloads in ways that need the runtime and the program to share one libomp, and prints each
// libomp in memory.
#define _GNU_SOURCE
#include "check.h"
#include <dlfcn.h>
#include <link.h>

static int print_libomp(struct dl_phdr_info *library, size_t size, void *unused) {
  if (strstr(library->dlpi_name, "omp.so"))
    printf("libomp %s\n", library->dlpi_name);
  return 0;
}

#ifdef _OPENMP
void offload(void) {
  int device = -1, threads = 0, copy = 0;
  omp_set_default_device(2);
#pragma omp target map(from : device) map(threads)
  {
    device = omp_get_device_num();
#pragma omp parallel num_threads(2) reduction(+ : threads)
    threads++;
  }
  CHECK_EQ(device, 2);
  CHECK_EQ(threads, 2);
  int host = omp_get_initial_device();
  CHECK_EQ(omp_target_memcpy_async(&copy, &device, sizeof copy, 0, 0, host, host, 0, NULL), 0);
#pragma omp taskwait
  CHECK_EQ(copy, 2);
}
#endif

// Without OpenMP, it opens the library that it is given twice, and privately.
int main(int argc, char **argv) {
#ifdef _OPENMP
  offload();
#else
  for (int round = 0; round < 2; round++) {
    void *library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
    CHECK(library);
    ((void (*)(void))dlsym(library, "offload"))();
    dlclose(library);
  }
#endif
  dl_iterate_phdr(print_libomp, NULL);
}
