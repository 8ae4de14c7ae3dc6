// Uses what depends most on glibc's release: a nowait region, after a thread that used OpenMP has ended.
#define _GNU_SOURCE
#include "check.h"
#include <gnu/libc-version.h>
#include <pthread.h>

static void *offload(void *on_host) {
  int *result = on_host;
#pragma omp target map(from : result[0 : 1]) nowait
  *result = omp_is_initial_device();
#pragma omp taskwait
  return NULL;
}

int main(void) {
  int on_host[2] = {1, 1};
  pthread_t thread;
  CHECK_EQ(pthread_create(&thread, NULL, offload, &on_host[0]), 0);
  pthread_join(thread, NULL);
  offload(&on_host[1]);
  CHECK(!on_host[0] && !on_host[1]);

  // Without libomp's helper threads, nowait regions could not overlap the host.
  int threads = 0;
  char line[256];
  for (FILE *status = fopen("/proc/self/status", "r"); fgets(line, sizeof line, status);)
    sscanf(line, "Threads: %d", &threads);
  printf("helper threads are %s\n", threads > 8 ? "on" : "off");
  printf("ran on a device, on glibc %s\n", gnu_get_libc_version());
}
