// Checks for test programs. They run on the host; a failure prints its place and exits with 1.
#pragma once

#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                                           \
  do {                                                                                             \
    if (!(condition)) {                                                                            \
      fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition);                      \
      exit(1);                                                                                     \
    }                                                                                              \
  } while (0)

// For integers.
#define CHECK_EQ(actual, expected)                                                                 \
  do {                                                                                             \
    long long actual_ = (long long)(actual), expected_ = (long long)(expected);                    \
    if (actual_ != expected_) {                                                                    \
      fprintf(stderr, "%s:%d: %s is %lld, not %lld\n", __FILE__, __LINE__, #actual, actual_,       \
              expected_);                                                                          \
      exit(1);                                                                                     \
    }                                                                                              \
  } while (0)

// Whether the default device has a copy of what `host` points at.
static inline int is_present(const void *host) {
  return omp_target_is_present(host, omp_get_default_device());
}

// Whether the program's first argument is `name`, for a program with several RUN lines.
static inline int is_case(int argc, char **argv, const char *name) {
  return argc > 1 && strcmp(argv[1], name) == 0;
}
