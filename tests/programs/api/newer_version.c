// Structures from a compiler newer than the runtime are refused, not misread.
// COMPILERS: clang-22
// LLVM-DIFFERS: it reads them as if it knew them
// ABORTS
// STDERR: offload-rs: error:
// STDERR: version 99
// RUN: arguments
// RUN: entry
#include "check.h"
#include <stdint.h>

struct entry {
  uint64_t reserved;
  uint16_t version, kind;
  uint32_t flags;
  void *address;
  const char *name;
  uint64_t size, data;
  void *auxiliary;
};

struct descriptor {
  int32_t image_count;
  void *images;
  struct entry *first_entry, *end_of_entries;
};

extern struct entry __start_llvm_offload_entries[];

void __tgt_register_lib(struct descriptor *descriptor);
int __tgt_target_kernel(void *location, int64_t device, int32_t teams, int32_t threads, void *id,
                        void *arguments);

int main(int argc, char **argv) {
  if (is_case(argc, argv, "arguments")) {
    uint32_t arguments[64] = {99};
    __tgt_target_kernel(NULL, -1, -1, 0, __start_llvm_offload_entries[0].address, arguments);
  } else {
    static struct entry entry = {.version = 99, .kind = 1};
    static struct descriptor library = {0, NULL, &entry, &entry + 1};
    __tgt_register_lib(&library);
  }
#pragma omp target
  {}
}
