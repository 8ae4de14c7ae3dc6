// A tool sees a CPU kernel's league and loops, which the runtime otherwise runs without libomp.
// COMPILERS: clang-19
// CPU-ONLY
// NOT-CHECKED: the checker's kernels run in another process
#include <omp-tools.h>
#include <stdatomic.h>

#include "check.h"

static atomic_int leagues, distributes, loops;

static void on_parallel(ompt_data_t *task, const ompt_frame_t *frame, ompt_data_t *region,
                        unsigned threads, int flags, const void *caller) {
  leagues += (flags & ompt_parallel_league) != 0;
}

static void on_work(ompt_work_t kind, ompt_scope_endpoint_t endpoint, ompt_data_t *region,
                    ompt_data_t *task, uint64_t count, const void *caller) {
  if (endpoint == ompt_scope_begin) kind == ompt_work_distribute ? distributes++ : loops++;
}

static int initialize(ompt_function_lookup_t look_up, int host, ompt_data_t *data) {
  ompt_set_callback_t set = (ompt_set_callback_t)look_up("ompt_set_callback");
  set(ompt_callback_parallel_begin, (ompt_callback_t)on_parallel);
  set(ompt_callback_work, (ompt_callback_t)on_work);
  return 1;
}

static void finalize(ompt_data_t *data) {}

ompt_start_tool_result_t *ompt_start_tool(unsigned version, const char *runtime) {
  static ompt_start_tool_result_t tool = {initialize, finalize};
  return &tool;
}

int main(void) {
  int sum = 0;
#pragma omp target teams distribute parallel for num_threads(1) reduction(+ : sum)
  for (int i = 0; i < 10; i++) sum += !omp_is_initial_device();
  CHECK(sum == 10 && leagues == 1 && distributes == 1 && loops == 1);
}
