// What the process is using, and threads, for tests of leaks and races.
#pragma once

#include "check.h"

#include <dirent.h>
#include <malloc.h>
#include <pthread.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)

// Bytes of address space. A CPU device's memory counts whether or not it has been touched.
static inline long mapped_bytes(void) {
  long kib = 0;
  FILE *file = fopen("/proc/self/status", "r");
  for (char line[256]; !kib;) {
    CHECK(file && fgets(line, sizeof line, file));
    sscanf(line, "VmSize: %ld", &kib);
  }
  fclose(file);
  return kib << 10;
}

static inline long heap_bytes(void) {
  struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

static inline int count_entries(const char *path) {
  int count = 0;
  DIR *folder = opendir(path);
  CHECK(folder);
  for (struct dirent *entry; (entry = readdir(folder));)
    count += entry->d_name[0] != '.';
  closedir(folder);
  return count;
}

static inline pthread_t start_thread(void *(*work)(void *), long argument) {
  pthread_t thread;
  CHECK_EQ(pthread_create(&thread, NULL, work, (void *)argument), 0);
  return thread;
}

// Runs `work` on `count` threads, passing each its number, and waits for them.
static inline void run_threads(int count, void *(*work)(void *)) {
  pthread_t threads[64];
  for (int i = 0; i < count; i++)
    threads[i] = start_thread(work, i);
  for (int i = 0; i < count; i++)
    CHECK_EQ(pthread_join(threads[i], NULL), 0);
}

// Runs a region that maps, copies and unmaps, and checks that a device ran it.
static inline void check_offload(void) {
  int values[4] = {1, 2, 3, 4}, on_device = 0;
#pragma omp target map(values) map(from : on_device)
  {
    values[3] += values[0];
    on_device = !omp_is_initial_device();
  }
  CHECK(on_device && values[3] == 5);
}

// Sends a value to the default device and back with the memory routines.
static inline void check_memory_routines(void) {
  int device = omp_get_default_device(), host = omp_get_initial_device(), sent = 42, received = 0;
  CHECK(device != host);
  void *memory = omp_target_alloc(sizeof sent, device);
  CHECK(memory);
  CHECK_EQ(omp_target_memcpy(memory, &sent, sizeof sent, 0, 0, device, host), 0);
  CHECK_EQ(omp_target_memcpy(&received, memory, sizeof sent, 0, 0, host, device), 0);
  omp_target_free(memory, device);
  CHECK_EQ(received, sent);
}
