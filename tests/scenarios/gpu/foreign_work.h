// Puts work on an interop object's queue through either vendor's stand-in, as a library would.
#pragma once

#include "cuda_calls.h"

#include <stdint.h>

static volatile char *foreign_result;
static uint64_t foreign_signal;

#define HSA(result, name, parameters)                                                              \
  ((result(*) parameters)dlsym(dlopen("libhsa-runtime64.so.1", RTLD_NOW), #name))

static inline void queue_hsa_barrier(void *queue) {
  enum { BARRIER_WITH_SYSTEM_FENCES = 3 | 2 << 9 | 2 << 11 };
  struct { uint64_t kind, (*packets)[8], doorbell; } *fields = queue;
  HSA(int, hsa_signal_create, (int64_t, uint32_t, void *, uint64_t *))(1, 0, NULL, &foreign_signal);
  uint64_t index = HSA(uint64_t, hsa_queue_add_write_index_relaxed, (void *, uint64_t))(queue, 1);
  uint64_t packet[8] = {BARRIER_WITH_SYSTEM_FENCES, [7] = foreign_signal};
  memcpy(fields->packets[index], packet, sizeof packet);
  HSA(void, hsa_signal_store_screlease, (uint64_t, int64_t))(fields->doorbell, index);
}

static inline void queue_foreign_work(omp_interop_t object) {
  void *queue = omp_get_interop_ptr(object, omp_ipr_targetsync, NULL);
  if (strcmp(omp_get_interop_str(object, omp_ipr_fr_name, NULL), "hsa") == 0)
    return queue_hsa_barrier(queue);
  void *source = omp_target_alloc(1, 0);
  CUDA(cuMemHostAlloc, (volatile char **, size_t, unsigned), &foreign_result, 1, 0);
  *foreign_result = 0;
  CUDA(cuMemsetD8Async, (void *, char, size_t, void *), source, 1, 1, queue);
  CUDA(cuMemcpyDtoHAsync_v2, (volatile void *, void *, size_t, void *), foreign_result, source, 1, queue);
}

static inline int is_foreign_work_done(void) {
  if (foreign_result)
    return *foreign_result;
  return HSA(int64_t, hsa_signal_load_scacquire, (uint64_t))(foreign_signal) == 0;
}
