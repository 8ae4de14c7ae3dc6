// Very many small items share pages. Each keeps its alignment and its contents, whichever thread
// unmaps it and whatever its neighbours do.
#include <stdint.h>

#include "check.h"

enum { COUNT = 1500, ROOM = 1280 };

static _Alignas(4096) unsigned char memory[COUNT][ROOM];
static struct {
  unsigned char *start;
  int size;
} items[COUNT];
static unsigned seed = 1;

static void enter(int i) {
  int size = items[i].size = 1 + rand_r(&seed) % (i % 8 ? 100 : 1100);
  unsigned char *start = items[i].start = memory[i] + (i % 3 ? rand_r(&seed) % 128 : 0);
  memset(start, i, size);
#pragma omp target enter data map(to : start[0 : size])
  memset(start, ~i, size);
  uintptr_t host = (uintptr_t)start, mask = ((host & -host) - 1 | 15) & 4095;
  uintptr_t device = (uintptr_t)omp_get_mapped_ptr(start, omp_get_default_device());
  CHECK(device != host && (device & mask) == (host & mask));
}

static void leave(int i) {
  unsigned char *start = items[i].start;
#pragma omp target exit data map(from : start[0 : items[i].size])
  for (int at = 0; at < items[i].size; at++) CHECK_EQ(start[at], (unsigned char)i);
}

int main(void) {
  for (int i = 0; i < COUNT; i++) enter(i);
  for (int step = 2; step < 4; step++) {
#pragma omp parallel for num_threads(2)
    for (int i = 0; i < COUNT; i += step) leave(i);
    for (int i = 0; i < COUNT; i += step) enter(i);
  }
  unsigned char *last = items[COUNT - 1].start, seen = 0;
#pragma omp target map(from : seen)
  seen = *last;
  CHECK_EQ(seen, (unsigned char)(COUNT - 1));
  for (int i = 0; i < COUNT; i++) leave(i * 7 % COUNT);
}
