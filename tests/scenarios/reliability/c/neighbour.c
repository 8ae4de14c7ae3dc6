// Another library uses CUDA on the same GPU, while the runtime keeps a large block for reuse.
#include "usage.h"

#include <dlfcn.h>

static int (*allocate)(void **, size_t), (*get_info)(size_t *, size_t *);
static size_t total;

static size_t free_bytes(void) {
  size_t bytes;
  CHECK_EQ(get_info(&bytes, &total), 0);
  return bytes;
}

static void start_cuda(void) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW), *context;
  int (*retain)(void **, int) = dlsym(driver, "cuDevicePrimaryCtxRetain");
  int (*set_current)(void *) = dlsym(driver, "cuCtxSetCurrent");
  allocate = dlsym(driver, "cuMemAlloc_v2");
  get_info = dlsym(driver, "cuMemGetInfo_v2");
  CHECK(retain(&context, 0) == 0 && set_current(context) == 0);
}

static void use_once(size_t size) {
  void *memory = omp_target_alloc(size, 0);
  CHECK(memory);
  omp_target_free(memory, 0);
}

// The runtime is not called meanwhile.
static void wait_until_free(size_t bytes) {
  while (free_bytes() < bytes)
    usleep(5000);
}

int main(int argc, char **argv) {
  check_offload();
  start_cuda();
  size_t at_first = free_bytes(), block = total / 20;
  void *theirs;
  if (is_case(argc, argv, "oversized")) {
    use_once(total / 8);
    CHECK(free_bytes() >= at_first);
  } else if (is_case(argc, argv, "crowded")) {
    CHECK_EQ(allocate(&theirs, total / 4 * 3), 0);
    use_once(block);
    CHECK_EQ(allocate(&theirs, at_first - total / 4 * 3), 0);
  } else if (is_case(argc, argv, "growing")) {
    use_once(block);
    CHECK_EQ(allocate(&theirs, total / 4 * 3), 0);
    wait_until_free(at_first - total / 4 * 3);
  } else if (is_case(argc, argv, "idle")) {
    use_once(block);
    wait_until_free(at_first);
    CHECK_EQ(allocate(&theirs, at_first), 0);
    while (count_entries("/proc/self/task") > 1)
      usleep(5000);
  } else {
    use_once(block);
    use_once(at_first - 8 * MIB);
  }
}
