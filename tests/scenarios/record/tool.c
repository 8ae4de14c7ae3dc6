// Uses LLVM's calls: replays a kernel from a block of its own, and then turns recording on.
#include "check.h"
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

int __tgt_activate_record_replay(int64_t device, uint64_t size, void *address, bool records,
                                 bool saves_output, uint64_t *pointer_offset);
int __tgt_target_kernel_replay(void *location, int64_t device, void *id, void *memory, int64_t size,
                               void **arguments, ptrdiff_t *offsets, int32_t count, int32_t teams,
                               int32_t threads, uint64_t trips);

// The first field of clang 19's first entry, which is the kernel's id.
extern void *__start_omp_offloading_entries[];

struct Block {
  long *pointer;
  long value;
};

static void increment(struct Block *block) {
#pragma omp target is_device_ptr(block)
  ++*block->pointer;
}

int main(void) {
  struct Block *recorded = (struct Block *)0x200000000100, input = {&recorded->value, 41}, output;
  void *id = __start_omp_offloading_entries[0], *arguments[] = {NULL, (char *)recorded - 8};
  ptrdiff_t offsets[] = {0, 8};
  uint64_t offset = 1;
  CHECK(__tgt_target_kernel_replay(NULL, 0, id, &input, 16, arguments, offsets, 2, 1, 1, 0) != 0);
  CHECK_EQ(__tgt_activate_record_replay(0, 16, recorded, false, true, &offset), 0);
  CHECK_EQ(offset, 0);
  CHECK_EQ(__tgt_target_kernel_replay(NULL, 0, id, &input, 16, arguments, offsets, 2, 1, 1, 0), 0);
  omp_target_memcpy(&output, recorded, 16, 0, 0, omp_get_initial_device(), 0);
  CHECK_EQ(output.value, 42);

  CHECK_EQ(__tgt_activate_record_replay(0, 0, NULL, true, true, &offset), 0);
  struct Block *block = omp_target_alloc(sizeof *block, 0);
  input.pointer = &block->value;
  omp_target_memcpy(block, &input, 16, 0, 0, 0, omp_get_initial_device());
  increment(block);
}
