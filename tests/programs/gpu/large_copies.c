// Copies of every size class arrive whole and touch nothing else, whatever memory they come from.
// RUN: pageable
// RUN: OMP_PROC_BIND=true pageable
// RUN: threads
// RUN: pinned
// RUN: OFFLOAD_COPY_THREADS=8 pageable
// RUN: locked
#include "check.h"

void *llvm_omp_target_alloc_host(size_t size, int device);
void llvm_omp_target_free_host(void *memory, int device);
void *llvm_omp_target_lock_mem(void *memory, size_t size, int device);
void llvm_omp_target_unlock_mem(void *memory, int device);

enum { MIB = 1 << 20, ROOM = 22 * MIB };

static unsigned char pattern(long i, int seed) { return (i + (i >> 8) + (i >> 16)) * 31 + seed; }

// The first byte and the one after the section are not mapped.
static void round_trip(unsigned char *bytes, long size, int seed) {
  for (long i = 0; i < size + 2; i++)
    bytes[i] = pattern(i, seed);
#pragma omp target teams distribute parallel for map(bytes[1 : size])
  for (long i = 1; i <= size; i++)
    bytes[i]++;
  long wrong = 0;
  for (long i = 0; i < size + 2; i++)
    wrong += bytes[i] != pattern(i, seed + (1 <= i && i <= size));
  CHECK_EQ(wrong, 0);
}

static void all_sizes(unsigned char *bytes, int seed) {
  long sizes[] = {MIB / 4 + 1, MIB, 4 * MIB + 3, ROOM - 2};
  for (int i = 0; i < 4; i++)
    round_trip(bytes, sizes[i], seed + i);
}

// Several large sections in one construct share the staging buffers.
static void three_at_once(unsigned char *bytes) {
  long size = ROOM / 3;
  unsigned char *a = bytes, *b = a + size, *c = b + size;
  memset(a, 1, size);
  memset(b, 2, size);
#pragma omp target teams distribute parallel for map(a[0 : size], b[0 : size]) map(from : c[0 : size])
  for (long i = 0; i < size; i++)
    c[i] = a[i]++ + b[i]--;
  long wrong = 0;
  for (long i = 0; i < size; i++)
    wrong += a[i] != 2 || b[i] != 1 || c[i] != 3;
  CHECK_EQ(wrong, 0);
}

int main(int argc, char **argv) {
  int device = omp_get_default_device();
  int pinned = is_case(argc, argv, "pinned"), locked = is_case(argc, argv, "locked");
#pragma omp parallel num_threads(6) if (is_case(argc, argv, "threads"))
  {
    unsigned char *bytes = pinned ? llvm_omp_target_alloc_host(ROOM, device) : malloc(ROOM);
    CHECK(bytes && (!locked || llvm_omp_target_lock_mem(bytes, ROOM, device)));
    all_sizes(bytes, 10 * omp_get_thread_num());
    three_at_once(bytes);
    if (locked)
      llvm_omp_target_unlock_mem(bytes, device);
    pinned ? llvm_omp_target_free_host(bytes, device) : free(bytes);
  }
}
