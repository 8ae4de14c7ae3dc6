// A generic-mode launch, and launches that no AMD GPU can do.
#include "check.h"

// An effect that the optimiser cannot see into keeps a kernel in generic mode.
static void opaque(void) { __asm__ volatile("" ::: "memory"); }

int main(int argc, char **argv) {
  int value = 0, blocks = 1, threads = 64, shared = 0;
  if (is_case(argc, argv, "generic")) {
#pragma omp target teams num_teams(1) thread_limit(threads) map(value)
    {
      opaque();
#pragma omp parallel
      value = 1;
    }
    return 0;
  }
  if (is_case(argc, argv, "threads"))
    threads = 65537;
  if (is_case(argc, argv, "grid"))
    blocks = 1 << 30;
  if (is_case(argc, argv, "shared"))
    shared = 65537;
#pragma omp target teams ompx_bare num_teams(blocks) thread_limit(threads)                         \
    ompx_dyn_cgroup_mem(shared) map(value)
  value++;
}
