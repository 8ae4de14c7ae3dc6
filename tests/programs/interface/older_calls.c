// The calls of older compilers, and CUDA-style launches, made by hand on this file's one kernel.
// COMPILERS: clang-22
// CPU-ONLY
// LLVM-DIFFERS: it cannot make a CUDA-style launch on the CPU
// NOT-CHECKED: it passes host pointers to a kernel
// RUN:
// RUN: grid
// ABORTS
// STDERR: needs a grid of threads
// RUN: unconfigured
// ABORTS
// STDERR: without `<<<blocks, threads>>>`
#include "check.h"
#include <stdint.h>

#define LIST int, void **, void **, int64_t *, int64_t *
#define NAMED_LIST LIST, void *, void *
void __tgt_target_data_begin(int64_t, LIST), __tgt_target_data_begin_nowait(int64_t, LIST);
void __tgt_target_data_update(int64_t, LIST), __tgt_target_data_update_nowait(int64_t, LIST);
void __tgt_target_data_end(int64_t, LIST), __tgt_target_data_end_nowait(int64_t, LIST);
int __tgt_target(int64_t, void *, LIST), __tgt_target_nowait(int64_t, void *, LIST);
int __tgt_target_teams(int64_t, void *, LIST, int, int);
int __tgt_target_teams_nowait(int64_t, void *, LIST, int, int);
int __tgt_target_mapper(void *, int64_t, void *, NAMED_LIST);
int __tgt_target_nowait_mapper(void *, int64_t, void *, NAMED_LIST);
int __tgt_target_teams_mapper(void *, int64_t, void *, NAMED_LIST, int, int);
int __tgt_target_teams_nowait_mapper(void *, int64_t, void *, NAMED_LIST, int, int);
int __tgt_target_kernel_nowait(void *, int64_t, int, int, void *, void *, int, void *, int, void *);

typedef struct {
  unsigned x, y, z;
} dim3;
unsigned __llvmPushCallConfiguration(dim3, dim3, size_t, void *);
unsigned __llvmPopCallConfiguration(dim3 *, dim3 *, size_t *, void **);
unsigned llvmLaunchKernel(void *, dim3, dim3, void *, size_t, void *);

// The third word of an entry is its kernel's id.
extern void *__start_llvm_offload_entries[];
#define KERNEL __start_llvm_offload_entries[2]

enum { TO = 0x1, FROM = 0x2, PARAMETER = 0x20, LITERAL = 0x100 };

void increment(int *count) {
#pragma omp target is_device_ptr(count)
  *count += omp_is_initial_device() ? 1000 : 1;
}

static void check_regions(void) {
  int count = 0;
  // Older kernels had no launch environment, so a literal stands for this one's.
  void *items[] = {NULL, &count};
  int64_t sizes[] = {8, sizeof count}, types[] = {PARAMETER | LITERAL, PARAMETER | TO | FROM};
#define ITEMS 2, items, items, sizes, types
  CHECK_EQ(__tgt_target(-1, KERNEL, ITEMS), 0);
  CHECK_EQ(__tgt_target_nowait(1, KERNEL, ITEMS), 0);
  CHECK_EQ(__tgt_target_teams(-1, KERNEL, ITEMS, 2, 3), 0);
  CHECK_EQ(__tgt_target_teams_nowait(-1, KERNEL, ITEMS, 0, 0), 0);
  CHECK_EQ(__tgt_target_mapper(NULL, -1, KERNEL, ITEMS, NULL, NULL), 0);
  CHECK_EQ(__tgt_target_nowait_mapper(NULL, -1, KERNEL, ITEMS, NULL, NULL), 0);
  CHECK_EQ(__tgt_target_teams_mapper(NULL, -1, KERNEL, ITEMS, NULL, NULL, 2, 3), 0);
  CHECK_EQ(__tgt_target_teams_nowait_mapper(NULL, -1, KERNEL, ITEMS, NULL, NULL, 2, 3), 0);
  struct {
    int version, count;
    void *arrays[6];
    uint64_t rest[6];
  } arguments = {2, 2, {items, items, sizes, types}};
  CHECK_EQ(__tgt_target_kernel_nowait(NULL, -1, -1, 0, KERNEL, &arguments, 0, NULL, 0, NULL), 0);
  CHECK(__tgt_target(omp_get_initial_device(), KERNEL, ITEMS) != 0);
  CHECK_EQ(count, 9);
}

typedef void data_call(int64_t, LIST);

static void check_data(data_call *begin, data_call *update, data_call *end) {
  int count = 5;
  void *item = &count;
  int64_t size = sizeof count, to = TO, from = FROM;
  begin(-1, 1, &item, &item, &size, &to);
  increment(omp_get_mapped_ptr(&count, 0));
  CHECK_EQ(count, 5);
  update(-1, 1, &item, &item, &size, &from);
  CHECK_EQ(count, 6);
  increment(omp_get_mapped_ptr(&count, 0));
  end(-1, 1, &item, &item, &size, &from);
  CHECK(count == 7 && !is_present(&count));
}

// What clang makes of a kernel's host side.
static void stub(int *count) {
  dim3 blocks, threads;
  size_t shared_bytes;
  void *stream, *values[] = {NULL, count};
  struct {
    size_t size;
    void *bytes, *pointers;
  } parameters = {sizeof values, values};
  __llvmPopCallConfiguration(&blocks, &threads, &shared_bytes, &stream);
  CHECK_EQ(llvmLaunchKernel(KERNEL, blocks, threads, &parameters, shared_bytes, stream), 0);
}

static void check_launch(unsigned blocks) {
  int count = 0;
  dim3 one = {1, 1, 1}, inner_blocks, inner_threads;
  size_t shared_bytes;
  void *stream;
  CHECK_EQ(__llvmPushCallConfiguration((dim3){blocks, 1, 1}, one, 0, NULL), 0);
  __llvmPushCallConfiguration((dim3){2, 3, 4}, (dim3){5, 6, 7}, 8, &count);
  __llvmPopCallConfiguration(&inner_blocks, &inner_threads, &shared_bytes, &stream);
  CHECK(inner_blocks.z == 4 && inner_threads.x == 5 && shared_bytes == 8 && stream == &count);
  stub(&count);
  CHECK_EQ(count, 1);
}

int main(int argc, char **argv) {
  check_regions();
  check_data(__tgt_target_data_begin, __tgt_target_data_update, __tgt_target_data_end);
  check_data(__tgt_target_data_begin_nowait, __tgt_target_data_update_nowait,
             __tgt_target_data_end_nowait);
  check_launch(is_case(argc, argv, "grid") ? 2 : 1);
  if (is_case(argc, argv, "unconfigured"))
    stub(NULL);
}
