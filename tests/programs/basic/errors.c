// A failure gives one message with the construct's place, the variable, the cause and advice.
// FLAGS: -g -fopenmp-version=51
// ABORTS
// STDERR: offload-rs: error:
// STDERR: help:
// RUN: absent
// STDERR: errors.c:103:
// STDERR: forgotten
// RUN: extended
// STDERR: errors.c:203:
// STDERR: values[2:6]
// RUN: device
// STDERR: errors.c:302:
// STDERR: 99
// RUN: huge
// STDERR: errors.c:403:
// STDERR: endless[0:size]
// STDERR: memory
#include "check.h"

#line 101
static void absent(void) {
  int forgotten = 0;
#pragma omp target map(present, tofrom : forgotten)
  forgotten++;
}

#line 201
static void extended(int *values) {
#pragma omp target enter data map(to : values[0 : 4])
#pragma omp target enter data map(to : values[2 : 6])
}

#line 301
static void no_such_device(int *values) {
#pragma omp target map(values[0 : 1]) device(99)
  values[0]++;
}

#line 401
static void huge(char *endless) {
  size_t size = (size_t)1 << 50;
#pragma omp target enter data map(alloc : endless[0 : size])
}

int main(int argc, char **argv) {
  int values[8] = {0};
  if (is_case(argc, argv, "absent"))
    absent();
  if (is_case(argc, argv, "extended"))
    extended(values);
  if (is_case(argc, argv, "device"))
    no_such_device(values);
  if (is_case(argc, argv, "huge"))
    huge(malloc(1));
}
