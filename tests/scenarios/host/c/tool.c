// An OMPT tool in a library of its own. It prints what becomes of devices and images.
#include <omp-tools.h>
#include <stdio.h>

static void on_initialize(int device) { printf("initialize %d\n", device); }
static void on_load(int device) { printf("load %d\n", device); }
static void on_unload(int device) { printf("unload %d\n", device); }
static void on_finalize(int device) { printf("finalize %d\n", device); }
static void finalize_tool(ompt_data_t *data) { puts("tool finalized"); }

static void on_data(ompt_id_t target, ompt_id_t id, ompt_target_data_op_t kind, void *source,
                    int from, void *destination, int to, size_t bytes) {
  if (bytes == 64 && kind != ompt_target_data_alloc)
    printf("copy from %d to %d\n", from, to);
}

static int initialize_tool(ompt_function_lookup_t lookup, int initial_device, ompt_data_t *data) {
  ompt_set_callback_t set = (ompt_set_callback_t)lookup("ompt_set_callback");
  set(ompt_callback_device_initialize, (ompt_callback_t)on_initialize);
  set(ompt_callback_device_load, (ompt_callback_t)on_load);
  set(ompt_callback_device_unload, (ompt_callback_t)on_unload);
  set(ompt_callback_device_finalize, (ompt_callback_t)on_finalize);
  set(ompt_callback_target_data_op, (ompt_callback_t)on_data);
  return 1;
}

ompt_start_tool_result_t *ompt_start_tool(unsigned version, const char *runtime) {
  static ompt_start_tool_result_t tool = {initialize_tool, finalize_tool};
  return &tool;
}
