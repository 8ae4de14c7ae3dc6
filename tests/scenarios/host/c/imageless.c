// A program with no device image of its own. It lists the devices, or uses the library that it is given.
#include "check.h"
#include <dlfcn.h>
#include <omp-tools.h>

void __tgt_rtl_init(void), __tgt_rtl_deinit(void), __tgt_init_all_rtls(void);
int __tgt_print_device_info(long);
void ompt_libomptarget_connect(ompt_start_tool_result_t *);

static void list_devices(void) {
  __tgt_rtl_init();
  CHECK_EQ(omp_get_num_devices(), 0);
  __tgt_init_all_rtls();
  for (int device = 0; device < omp_get_num_devices(); device++) {
    printf("device %d\n", device);
    CHECK(__tgt_print_device_info(device));
  }
  CHECK(!__tgt_print_device_info(99));
  __tgt_rtl_deinit();
}

static int initialize_client(ompt_function_lookup_t lookup, int host, ompt_data_t *data) {
  CHECK(lookup("ompt_get_callback") && host == omp_get_initial_device());
  return puts("client initialized");
}

static void finalize_client(ompt_data_t *data) { puts("client finalized"); }

static void *use_library(const char *file) {
  void *library = dlopen(file, RTLD_NOW);
  CHECK(library);
  CHECK_EQ(((int (*)(void))dlsym(library, "count_on_device"))(), 1);
  return library;
}

int main(int argc, char **argv) {
  if (argc == 1) {
    list_devices();
    return 0;
  }
  dlclose(use_library(argv[1]));
  puts("closed");
  use_library(argv[1]);
  void *first = omp_target_alloc(64, 0), *second = omp_target_alloc(64, 1);
  CHECK_EQ(omp_target_memcpy(second, first, 64, 0, 0, 1, 0), 0);
  static ompt_start_tool_result_t client = {initialize_client, finalize_client};
  ompt_libomptarget_connect(&client);
}
