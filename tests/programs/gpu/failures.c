// A kernel's fault and a lack of memory are reported with their place and their cause.
// BACKENDS: cuda amdgpu
// FLAGS: -gline-tables-only
// ABORTS
// RUN: STAND_IN_FAULT=write_through fault
// STDERR: failures.c:14:
// STDERR: the kernel in write_through failed
// RUN: memory
// STDERR: out of memory: 1099511627776 bytes
// STDERR: in use
#include "check.h"

static void write_through(int *pointer, int *result) {
#pragma omp target is_device_ptr(pointer) map(from : result[0 : 1])
  *result = *pointer = 1;
}

int main(int argc, char **argv) {
  char *bytes = *argv;
  if (is_case(argc, argv, "fault"))
    write_through((int *)16, &argc);
#pragma omp target enter data map(alloc : bytes[0 : 1L << 40])
}
