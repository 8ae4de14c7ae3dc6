// OMPT's device tracing, used in the three ways that Score-P, HPCToolkit and TAU use it.
// COMPILERS: clang-19 clang-22
// LLVM-DIFFERS: it has no device tracing
// RUN: emi
// RUN: everything
// RUN: null-device
// RUN: OFFLOAD_RUN_AHEAD=1 everything
#include <omp-tools.h>

#include "check.h"

#define ROUTINES(each)                                                                             \
  each(get_device_num_procs) each(get_device_time) each(translate_time) each(set_trace_ompt)       \
      each(set_trace_native) each(start_trace) each(pause_trace) each(flush_trace)                 \
          each(stop_trace) each(advance_buffer_cursor) each(get_record_type) each(get_record_ompt)
#define DECLARE(name) static ompt_##name##_t name;
#define LOOK_UP(name) CHECK(name = (ompt_##name##_t)lookup("ompt_" #name));
ROUTINES(DECLARE)

enum { N = 1 << 17, MOST = 4000, TOOLS_OWN = 1000000 };
static int is_emi, is_null, refuses, buffers_out, count, counted_at_finalize = -1;
static ompt_set_callback_t set_callback;
static ompt_device_t *device;
static ompt_record_ompt_t records[MOST];
static _Atomic uint64_t next_id = TOOLS_OWN;
static double large[N];

// Room for three records and a bit, so that a construct's records span buffers.
static void on_request(int number, ompt_buffer_t **buffer, size_t *bytes) {
  *bytes = refuses ? 0 : 3 * sizeof(ompt_record_ompt_t) + 17;
  *buffer = refuses ? NULL : malloc(*bytes);
  buffers_out += !refuses;
}

static void on_complete(int number, ompt_buffer_t *buffer, size_t bytes, ompt_buffer_cursor_t cursor,
                        int is_owned) {
  CHECK(number == 0 && is_owned && buffers_out-- == 1);
  if (bytes > 0)
    do {
      CHECK(get_record_type(buffer, cursor) == ompt_record_ompt && count < MOST);
      records[count++] = *get_record_ompt(buffer, cursor);
    } while (advance_buffer_cursor(device, buffer, bytes, cursor, &cursor));
  free(buffer);
}

static void on_target(ompt_target_t kind, ompt_scope_endpoint_t endpoint, int number,
                      ompt_data_t *task, ompt_data_t *target_task, ompt_data_t *target) {
  if (endpoint == ompt_scope_begin)
    target->value = next_id++;
}

static void on_data(ompt_scope_endpoint_t endpoint, ompt_data_t *target_task, ompt_data_t *target,
                    ompt_id_t *id) {
  if (endpoint == ompt_scope_begin) {
    *id = next_id++;
    // Outside a construct, Score-P keeps data of its own here.
    target->value = target->value ? target->value : next_id++;
  }
}

static void on_submit(ompt_scope_endpoint_t endpoint, ompt_data_t *target, ompt_id_t *id) {
  if (endpoint == ompt_scope_begin)
    *id = next_id++;
}

static void on_device(int number, const char *type, ompt_device_t *handle,
                      ompt_function_lookup_t lookup, const char *documentation) {
  ROUTINES(LOOK_UP)
  CHECK(documentation && !lookup("ompt_no_such_routine") && get_device_num_procs(handle) > 0);
  device = is_null ? NULL : handle;
  ompt_callbacks_t plain[] = {ompt_callback_target, ompt_callback_target_data_op,
                              ompt_callback_target_submit},
                   emi[] = {ompt_callback_target_emi, ompt_callback_target_data_op_emi,
                            ompt_callback_target_submit_emi};
  for (int i = 0; i < 3; i++)
    CHECK_EQ(set_trace_ompt(device, 1, is_emi ? emi[i] : is_null ? plain[i] : 0), ompt_set_always);
  CHECK_EQ(set_trace_ompt(device, 1, ompt_callback_parallel_begin), ompt_set_never);
  CHECK_EQ(set_trace_native(device, 1, ompt_native_kernel_execution), ompt_set_never);
  CHECK(start_trace(device, on_request, on_complete));
}

static void on_device_finalize(int number) { counted_at_finalize = count; }

static int initialize(ompt_function_lookup_t lookup, int initial_device, ompt_data_t *data) {
  set_callback = (ompt_set_callback_t)lookup("ompt_set_callback");
  set_callback(ompt_callback_device_initialize, (ompt_callback_t)on_device);
  set_callback(ompt_callback_device_finalize, (ompt_callback_t)on_device_finalize);
  return 1;
}

// The last construct's four records were never flushed.
static void finalize(ompt_data_t *data) { CHECK_EQ(counted_at_finalize, 4); }

ompt_start_tool_result_t *ompt_start_tool(unsigned version, const char *runtime) {
  static ompt_start_tool_result_t tool = {initialize, finalize};
  return &tool;
}

static int is(const ompt_record_ompt_t *record, ompt_callbacks_t plain) {
  int to_emi = ompt_callback_target_emi - ompt_callback_target;
  return record->type == plain + (is_emi ? to_emi : 0);
}

static ompt_device_time_t end_of(const ompt_record_ompt_t *record) {
  return is(record, ompt_callback_target)           ? record->time
         : is(record, ompt_callback_target_data_op) ? record->record.target_data_op.end_time
                                                    : record->record.target_kernel.end_time;
}

static const ompt_record_ompt_t *copy_of(void *host, ompt_target_data_op_t kind) {
  for (ompt_record_ompt_t *record = records; record < records + count; record++) {
    ompt_record_target_data_op_t *op = &record->record.target_data_op;
    if (is(record, ompt_callback_target_data_op) && op->optype == kind &&
        (op->src_addr == host || op->dest_addr == host))
      return record;
  }
  CHECK(!"the copy has a record");
  return NULL;
}

// Flushes, checks what holds of all records, and returns how many are of kernels.
static int kernels_since(ompt_device_time_t start) {
  CHECK(flush_trace(device));
  ompt_device_time_t now = get_device_time(device);
  int kernels = 0;
  for (int i = 0; i < count; i++) {
    const ompt_record_ompt_t *record = &records[i];
    CHECK(start <= record->time && record->time <= end_of(record) && end_of(record) <= now);
    CHECK(record->thread_id != 0 && (record->target_id >= TOOLS_OWN) == is_emi);
    kernels += is(record, ompt_callback_target_submit);
    // Tools free their data for a construct when they read its end.
    if (is(record, ompt_callback_target) && record->record.target.endpoint == ompt_scope_end)
      for (int later = i + 1; later < count; later++)
        CHECK(records[later].target_id != record->target_id);
  }
  return kernels;
}

static void small_region(void) {
#pragma omp target
  {}
}

int main(int argc, char **argv) {
  is_emi = is_case(argc, argv, "emi");
  is_null = is_case(argc, argv, "null-device");
  CHECK(omp_get_max_threads() > 0 && set_callback);
  if (is_emi) {
    set_callback(ompt_callback_target_emi, (ompt_callback_t)on_target);
    set_callback(ompt_callback_target_data_op_emi, (ompt_callback_t)on_data);
    set_callback(ompt_callback_target_submit_emi, (ompt_callback_t)on_submit);
  }
  small_region();
  CHECK(kernels_since(1) == 1 && count == 3);

  count = 0;
  double before = omp_get_wtime();
  ompt_device_time_t start = get_device_time(device);
  int small[4] = {1}, on_device = 0;
#pragma omp target teams num_teams(2) map(large, small, on_device)
  if (omp_get_team_num() == 0)
    large[0] = on_device = small[0] * !omp_is_initial_device();
  CHECK(on_device && large[0] == 1 && kernels_since(start) == 1);
  const ompt_record_ompt_t *kernel = records;
  while (!is(kernel, ompt_callback_target_submit))
    kernel++;
  CHECK_EQ(kernel->record.target_kernel.requested_num_teams, 2);
  CHECK_EQ(kernel->record.target_kernel.granted_num_teams, 2);
  CHECK_EQ(kernel->record.target_kernel.host_op_id >= TOOLS_OWN, is_emi);
  CHECK(kernel->time < end_of(kernel));
  double translated = translate_time(device, kernel->time);
  CHECK(before - 1e-3 <= translated && translated <= omp_get_wtime() + 1e-3);
  void *hosts[] = {large, small};
  for (int i = 0; i < 2; i++) {
    const ompt_record_ompt_t *in = copy_of(hosts[i], ompt_target_data_transfer_to_device),
                             *out = copy_of(hosts[i], ompt_target_data_transfer_from_device),
                             *made = copy_of(hosts[i], ompt_target_data_alloc);
    // A driver may round times to a microsecond.
    CHECK(end_of(in) <= kernel->time + 1000 && end_of(kernel) <= out->time + 1000);
    CHECK(in->target_id == kernel->target_id && in->record.target_data_op.codeptr_ra);
    CHECK_EQ(out->record.target_data_op.bytes, i == 0 ? sizeof large : sizeof small);
    CHECK(made->record.target_data_op.dest_addr == in->record.target_data_op.dest_addr);
  }

  count = 0;
#pragma omp parallel num_threads(2)
  for (int i = 0; i < 20; i++) {
#pragma omp target nowait map(to : small)
    {}
  }
  CHECK_EQ(kernels_since(start), 40);

  count = 0;
  void *memory = omp_target_alloc(sizeof small, 0);
  omp_target_memcpy(memory, small, sizeof small, 0, 0, 0, omp_get_initial_device());
  CHECK(flush_trace(device));
  const ompt_record_ompt_t *loose = copy_of(small, ompt_target_data_transfer_to_device);
  CHECK(start < loose->time && (is_emi ? loose->target_id >= TOOLS_OWN : loose->target_id == 0));
  omp_target_free(memory, 0);

  CHECK(pause_trace(device, 1) && flush_trace(device));
  count = 0;
  small_region();
  CHECK(pause_trace(device, 0));
  small_region();
  CHECK(stop_trace(device) && count == 3);
  small_region();
  CHECK_EQ(kernels_since(start), 1);

  // A tool that gives no buffer has ended the trace.
  refuses = 1;
  CHECK(start_trace(device, on_request, on_complete));
  small_region();
  CHECK(flush_trace(device));
  refuses = 0;
  small_region();
  CHECK_EQ(kernels_since(start), 1);

  count = 0;
  CHECK(start_trace(device, on_request, on_complete));
  CHECK_EQ(set_trace_ompt(device, 0, ompt_callback_target_data_op), ompt_set_always);
  CHECK_EQ(set_trace_ompt(device, 0, ompt_callback_target_submit), ompt_set_always);
  small_region();
  small_region();
}
