// Small and large copies around a kernel, and then a loop on resident data. With TRACE set, an OMPT
// tool traces it, as Score-P would.
#include <omp-tools.h>

#include "check.h"

enum { LARGE = 1 << 19, STEPS = 120 };
static int large[LARGE], first[16], second[16], records;

static void on_request(int device, ompt_buffer_t **buffer, size_t *bytes) {
  *buffer = malloc(*bytes = 1 << 16);
}

static void on_complete(int device, ompt_buffer_t *buffer, size_t bytes) {
  records += bytes / sizeof(ompt_record_ompt_t);
  free(buffer);
}

static void on_device(int number, const char *type, ompt_device_t *device,
                      ompt_function_lookup_t lookup) {
  ((ompt_set_trace_ompt_t)lookup("ompt_set_trace_ompt"))(device, 1, 0);
  ((ompt_start_trace_t)lookup("ompt_start_trace"))(device, on_request,
                                                   (ompt_callback_buffer_complete_t)on_complete);
}

static void ignore(void) {}

static int initialize(ompt_function_lookup_t lookup, int initial_device, ompt_data_t *data) {
  ompt_set_callback_t set = (ompt_set_callback_t)lookup("ompt_set_callback");
  set(ompt_callback_device_initialize, (ompt_callback_t)on_device);
  set(ompt_callback_target_data_op_emi, ignore);
  return 1;
}

static void finalize(ompt_data_t *data) { CHECK(records > 3 * STEPS); }

ompt_start_tool_result_t *ompt_start_tool(unsigned version, const char *runtime) {
  static ompt_start_tool_result_t tool = {initialize, finalize};
  return getenv("TRACE") ? &tool : NULL;
}

static void time_loop(void) {
  for (int step = 0; step < STEPS; step++) {
#pragma omp target
    first[0]++;
  }
}

int main(int argc, char **argv) {
#pragma omp target map(to : large) map(first, second)
  first[0] = second[0] = !omp_is_initial_device() + large[0];
  CHECK(first[0] && second[0]);
  if (is_case(argc, argv, "once"))
    return 0;

#pragma omp target data map(first)
  if (is_case(argc, argv, "chain")) {
    for (int step = 0; step < STEPS; step++) {
#pragma omp target nowait depend(inout : first)
      first[0]++;
    }
#pragma omp taskwait
  } else if (is_case(argc, argv, "team")) {
#pragma omp parallel num_threads(2)
#pragma omp master
    time_loop();
  } else {
    time_loop();
  }
  CHECK_EQ(first[0], 1 + STEPS);
}
