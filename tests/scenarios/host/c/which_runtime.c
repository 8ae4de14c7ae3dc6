// Runs a region, then prints the number of devices, device 0's id, and each libomptarget in memory.
#define _GNU_SOURCE
#include <link.h>
#include <omp.h>
#include <stdio.h>
#include <string.h>

static int print_runtime(struct dl_phdr_info *library, size_t size, void *unused) {
  if (strstr(library->dlpi_name, "libomptarget"))
    printf("runtime %s\n", library->dlpi_name);
  return 0;
}

int main(void) {
  int on_host = 1;
#pragma omp target map(from : on_host)
  on_host = omp_is_initial_device();
  printf("%d devices\n", omp_get_num_devices());
#if __clang_major__ >= 22
  printf("first %s\n", omp_get_uid_from_device(0));
#endif
  dl_iterate_phdr(print_runtime, NULL);
  return on_host;
}
