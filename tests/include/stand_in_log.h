// Reads a stand-in driver's log from inside the program that runs on it.
#pragma once

#include "check.h"

static inline int count_logged(const char *start) {
  char line[1024];
  int count = 0;
  FILE *log = fopen(getenv("STAND_IN_LOG"), "r");
  CHECK(log);
  while (fgets(line, sizeof line, log))
    count += strncmp(line, start, strlen(start)) == 0;
  fclose(log);
  return count;
}

// The kernels that are queued and have not started.
static inline int kernels_waiting(void) { return count_logged("queued ") - count_logged("launch "); }
