// A library that uses a GPU's driver by itself, and gives the program host memory that kernels reach.
#include <dlfcn.h>
#include <stdint.h>

static void *driver;

#define CALL(name, parameters) ((int(*) parameters)dlsym(driver, #name))

#if IS_CUDA
long *allocate(void) {
  long *memory = 0;
  void *context;
  driver = dlopen("libcuda.so.1", RTLD_NOW);
  CALL(cuDevicePrimaryCtxRetain, (void **, int))(&context, 0);
  CALL(cuCtxSetCurrent, (void *))(context);
  CALL(cuMemHostAlloc, (long **, size_t, unsigned))(&memory, sizeof *memory, 0);
  return memory;
}
#else
typedef struct {
  uint64_t handles[16], count;
} List;

static int add(uint64_t handle, List *list) {
  list->handles[list->count++] = handle;
  return 0;
}

static int add_agent(uint64_t agent, List lists[2]) {
  enum { DEVICE_TYPE = 17 };
  uint32_t type;
  CALL(hsa_agent_get_info, (uint64_t, int, uint32_t *))(agent, DEVICE_TYPE, &type);
  return type < 2 ? add(agent, &lists[type]) : 0;
}

long *allocate(void) {
  long *memory = 0;
  List agents[2] = {}, *cpus = &agents[0], *gpus = &agents[1], pools = {};
  driver = dlopen("libhsa-runtime64.so.1", RTLD_NOW);
  CALL(hsa_iterate_agents, (void *, List *))(add_agent, agents);
  CALL(hsa_amd_agent_iterate_memory_pools, (uint64_t, void *, List *))(*cpus->handles, add, &pools);
  CALL(hsa_amd_memory_pool_allocate, (uint64_t, size_t, unsigned, long **))(*pools.handles, 4096, 0,
                                                                            &memory);
  CALL(hsa_amd_agents_allow_access, (unsigned, uint64_t *, void *, long *))(gpus->count,
                                                                            gpus->handles, 0, memory);
  return memory;
}
#endif
