// A tool in the program hears of each construct and routine, through either form of callback.
// COMPILERS: clang-19 clang-22
// FLAGS: -D_GNU_SOURCE -Wl,--export-dynamic
// LLVM-DIFFERS: it has no map callbacks and no nowait kinds
// STDOUT: unload finalize tool-finalize
// RUN: FORM=emi
// RUN: FORM=plain
#include "check.h"
#include <dlfcn.h>
#include <omp-tools.h>
#include <stdarg.h>

static char trace[4096];
static int emi, host;
static ompt_id_t region, last_id;
static uint64_t module;
static void *allocated, *last_mapped;
// The function whose calls are being reported; null inside a task, whose function has no symbol.
static const char *calling;

static void note(const char *format, ...) {
  va_list values;
  va_start(values, format);
  size_t used = strlen(trace);
  vsnprintf(trace + used, sizeof trace - used, format, values);
  va_end(values);
}

static void expect(const char *with_emi, const char *with_plain) {
  const char *wanted = emi ? with_emi : with_plain;
  if (strcmp(trace, wanted) != 0) {
    fprintf(stderr, "heard:  %s\nwanted: %s\n", trace, wanted);
    exit(1);
  }
  trace[0] = '\0';
}

static void check_caller(const void *address) {
  Dl_info caller, program;
  CHECK(dladdr(address, &caller) && dladdr(trace, &program));
  CHECK(caller.dli_fbase == program.dli_fbase);
  CHECK(!calling || (caller.dli_sname && strcmp(caller.dli_sname, calling) == 0));
}

static void check_new_id(ompt_id_t id) {
  CHECK(id > last_id);
  last_id = id;
}

// An operation's end must come with the id that the tool gave its beginning.
static void pair(ompt_scope_endpoint_t endpoint, ompt_id_t *id) {
  if (endpoint == ompt_scope_end)
    CHECK_EQ(*id, last_id);
  else
    *id = ++last_id;
  note("%s", endpoint == ompt_scope_begin ? "<" : endpoint == ompt_scope_end ? ">" : "=");
}

static void on_target(ompt_target_t kind, ompt_scope_endpoint_t endpoint, int device,
                      ompt_data_t *task, ompt_id_t id, const void *caller) {
  CHECK(device == 0 && task);
  check_caller(caller);
  if (endpoint == ompt_scope_begin) {
    check_new_id(region = id);
    note("%d[ ", kind);
  } else {
    CHECK_EQ(id, region);
    region = ompt_id_none;
    note("]%d ", kind);
  }
}

static void on_target_emi(ompt_target_t kind, ompt_scope_endpoint_t endpoint, int device,
                          ompt_data_t *task, ompt_data_t *target_task, ompt_data_t *target,
                          const void *caller) {
  if (endpoint == ompt_scope_begin) {
    CHECK_EQ(target->value, 0);
    target->value = last_id + 1;
  }
  on_target(kind, endpoint, device, task, target->value, caller);
}

static void note_operation(ompt_id_t target, ompt_target_data_op_t kind, void *source, int from,
                           void *destination, int to, size_t bytes, const void *caller) {
  static const char *names[] = {"?", "alloc", "to", "from", "delete", "link", "unlink", "?", "set"};
  CHECK_EQ(target, region);
  check_caller(caller);
  note("%s%zu%c%c ", names[kind], bytes, from == host ? 'h' : 'd', to == host ? 'h' : 'd');
  if (kind == ompt_target_data_alloc)
    allocated = destination;
  if (kind == ompt_target_data_delete)
    CHECK(source == allocated);
}

// Each test copies the value 7 home, and it must be there when the copy is reported done.
static void check_arrival(ompt_target_data_op_t kind, int *destination, int to) {
  if (kind == ompt_target_data_transfer_from_device && to == host)
    CHECK_EQ(*destination, 7);
}

static void on_data(ompt_id_t target, ompt_id_t id, ompt_target_data_op_t kind, void *source,
                    int from, void *destination, int to, size_t bytes, const void *caller) {
  check_new_id(id);
  check_arrival(kind, destination, to);
  note_operation(target, kind, source, from, destination, to, bytes, caller);
}

static void on_data_emi(ompt_scope_endpoint_t endpoint, ompt_data_t *target_task,
                        ompt_data_t *target, ompt_id_t *id, ompt_target_data_op_t kind,
                        void *source, int from, void *destination, int to, size_t bytes,
                        const void *caller) {
  pair(endpoint, id);
  if (endpoint != ompt_scope_begin) {
    check_arrival(kind, destination, to);
    note_operation(target->value, kind, source, from, destination, to, bytes, caller);
  }
}

static void on_submit(ompt_id_t target, ompt_id_t id, unsigned teams) {
  CHECK_EQ(target, region);
  check_new_id(id);
  note("submit%u ", teams);
}

static void on_submit_emi(ompt_scope_endpoint_t endpoint, ompt_data_t *target, ompt_id_t *id,
                          unsigned teams) {
  CHECK_EQ(target->value, region);
  pair(endpoint, id);
  if (endpoint == ompt_scope_end)
    note("submit%u ", teams);
}

static void on_map(ompt_id_t target, unsigned count, void **hosts, void **devices, size_t *bytes,
                   unsigned *flags, const void *caller) {
  CHECK(target == region && count == 1 && devices[0] == allocated);
  check_caller(caller);
  last_mapped = hosts[0];
  note("map%zu:%x ", bytes[0], flags[0]);
}

static void on_map_emi(ompt_data_t *target, unsigned count, void **hosts, void **devices,
                       size_t *bytes, unsigned *flags, const void *caller) {
  on_map(target->value, count, hosts, devices, bytes, flags, caller);
}

static void on_initialize(int device, const char *type, ompt_device_t *handle,
                          ompt_function_lookup_t lookup, const char *documentation) {
  CHECK(device == 0 && strlen(type) > 0 && handle);
  note("initialize ");
}

static void on_load(int device, const char *file, int64_t offset, void *in_file, size_t bytes,
                    void *image, void *on_device, uint64_t id) {
  CHECK(device == 0 && bytes > 64 && memcmp(image, "\177ELF", 4) == 0);
  module = id;
  note("load ");
}

static void on_unload(int device, uint64_t id) { printf(id == module ? "unload " : "stranger "); }
static void on_finalize(int device) { printf("finalize "); }
static void finalize_tool(ompt_data_t *data) { printf("tool-finalize\n"); }

static int initialize_tool(ompt_function_lookup_t lookup, int initial_device, ompt_data_t *data) {
  ompt_set_callback_t set = (ompt_set_callback_t)lookup("ompt_set_callback");
#define SET(event, callback) set(ompt_callback_##event, (ompt_callback_t)callback)
  host = initial_device;
  emi = strcmp(getenv("FORM"), "emi") == 0;
  if (emi) {
    SET(target_emi, on_target_emi);
    SET(target_data_op_emi, on_data_emi);
    SET(target_submit_emi, on_submit_emi);
    SET(target_map_emi, on_map_emi);
  } else {
    SET(target, on_target);
    SET(target_data_op, on_data);
    SET(target_submit, on_submit);
    SET(target_map, on_map);
  }
  SET(device_initialize, on_initialize);
  SET(device_load, on_load);
  SET(device_unload, on_unload);
  SET(device_finalize, on_finalize);
  return 1;
}

ompt_start_tool_result_t *ompt_start_tool(unsigned version, const char *runtime) {
  static ompt_start_tool_result_t tool = {initialize_tool, finalize_tool};
  return &tool;
}

__attribute__((noinline)) void constructs(void) {
  int value = 6;
  calling = __func__;
#pragma omp target map(value)
  value++;
  expect("initialize load 1[ <>alloc4hd <>to4hd map4:3 <>submit1 <>from4dh <>delete0dh ]1 ",
         "initialize load 1[ alloc4hd to4hd map4:3 submit1 from4dh delete0dh ]1 ");
  CHECK(last_mapped == &value);

#pragma omp target enter data map(alloc : value)
  expect("2[ <>alloc4hd map4:4 ]2 ", "2[ alloc4hd map4:4 ]2 ");
#pragma omp target update to(value)
  expect("4[ <>to4hd ]4 ", "4[ to4hd ]4 ");
#pragma omp target teams num_teams(2)
  {
  }
  expect("1[ <>submit2 ]1 ", "1[ submit2 ]1 ");
#pragma omp target exit data map(release : value)
  expect("3[ <>delete0dh map4:8 ]3 ", "3[ delete0dh map4:8 ]3 ");
}

void deferred_constructs(void) {
  int value = 6;
  calling = NULL;
#pragma omp target enter data map(to : value) nowait depend(inout : value)
#pragma omp target map(value) nowait depend(inout : value)
  value++;
#pragma omp target update from(value) nowait depend(inout : value)
#pragma omp target exit data map(delete : value) nowait depend(inout : value)
#pragma omp taskwait
  expect("10[ <>alloc4hd <>to4hd map4:1 ]10 9[ map4:3 <>submit1 ]9 12[ <>from4dh ]12 "
         "11[ <>delete0dh map4:10 ]11 ",
         "10[ alloc4hd to4hd map4:1 ]10 9[ map4:3 submit1 ]9 12[ from4dh ]12 "
         "11[ delete0dh map4:10 ]11 ");
}

// clang 19's header lacks it.
void *omp_target_memset(void *, int, size_t, int);

__attribute__((noinline)) void routines(void) {
  int seven = 7, copy = 0;
  calling = __func__;
  int *pair = omp_target_alloc(8, 0);
  CHECK(pair == allocated);
  omp_target_memset(pair, 0, 8, 0);
  omp_target_memcpy(pair, &seven, 4, 0, 0, 0, host);
  omp_target_memcpy(pair, pair, 4, 4, 0, 0, 0);
  omp_target_memcpy_async(&copy, pair, 4, 0, 4, host, 0, 0, NULL);
#pragma omp taskwait
  omp_target_associate_ptr(&copy, pair, 4, 0, 0);
  omp_target_disassociate_ptr(&copy, 0);
  omp_target_free(pair, 0);
  expect("<>alloc8hd <>set8hd <>to4hd <>from4dd <>from4dh =link4hd =unlink0hd <>delete0dh ",
         "alloc8hd set8hd to4hd from4dd from4dh link4hd unlink0hd delete0dh ");
}

int main(void) {
  CHECK_EQ(host, omp_get_initial_device());
  constructs();
  deferred_constructs();
  routines();
}
