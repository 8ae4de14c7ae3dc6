// A kernel ends the program, on purpose or by a bad call. Nothing hangs, and no output is lost.
// COMPILERS: clang-19
// LLVM-DIFFERS: its CPU devices serve no calls
// STDOUT: last words
// RUN: exit
// EXIT: 7
// RUN: abort
// ABORTS
// RUN: opcode
// ABORTS
// STDERR: opcode 0x63000063: the opcode is unknown
// RUN: write
// ABORTS
// STDERR: it asks to move 18446744073709551615 bytes, and the limit is
// RUN: read
// ABORTS
// STDERR: it asks to move 1099511627776 bytes
// RUN: width
// ABORTS
// STDERR: a width or precision of 2000000000
// RUN: unfinished
// ABORTS
// STDERR: the kernel ended in the middle of it
// RUN: free
// ABORTS
// STDERR: it frees 0x1000, which is not allocated
// RUN: stream
// ABORTS
// STDERR: its stream is null
// RUN: nested
// ABORTS
// STDERR: cannot launch a kernel of the same image
#include "check.h"
#include "host_calls.h"

#define ON_DEVICE(name) if (is_case(argc, argv, name)) _Pragma("omp target")

static uint64_t launch(void *unused) {
#pragma omp target
  host_tell(CALL_NOTHING, 0);
  return 0;
}

int main(int argc, char **argv) {
  uint64_t function = (uint64_t)launch;
#pragma omp target
  host_write(CALL_PUTS, 0, "last words", 10);

  ON_DEVICE("exit") host_end(CALL_EXIT, 7);
  ON_DEVICE("abort") host_end(CALL_ABORT, 0);
  ON_DEVICE("opcode") host_ask(99, 0, 0, 0);
  ON_DEVICE("write") host_ask(CALL_WRITE_STDOUT, -1, 0, 0);
  ON_DEVICE("read") host_read(CALL_FREAD, 1, 0, 1ull << 40);
  ON_DEVICE("width") host_printf(CALL_PRINTF_STDOUT, 0, "%2000000000d", "1234");
  ON_DEVICE("unfinished") host_tell(CALL_WRITE_STDOUT, 1000);
  ON_DEVICE("free") host_tell(CALL_FREE, 0x1000);
  ON_DEVICE("stream") host_ask(CALL_FEOF, 0, 0, 0);
  ON_DEVICE("nested") host_function(function, 0, 0);
  fputs("the program went on\n", stderr);
}
