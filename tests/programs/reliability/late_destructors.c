// A handler from before the first use of a device runs after all of the runtime's own, and a
// destructor function runs after the image has been unregistered.
// CPU-ONLY
// LLVM-DIFFERS: its devices are gone by then
// STDOUT: handler destructor
// RUN: used-before
// RUN: first-use
#include "usage.h"

static void handler(void) {
  check_offload();
  printf("handler");
}

__attribute__((destructor)) static void destructor(void) {
  check_memory_routines();
  check_offload();
  printf(" destructor");
}

int main(int argc, char **argv) {
  atexit(handler);
  if (is_case(argc, argv, "used-before"))
    check_offload();
}
