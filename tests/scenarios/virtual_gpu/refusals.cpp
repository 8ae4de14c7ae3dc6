// Kernels that a GPU would refuse, and with no argument one that it would run.
#include "check.h"

namespace grid {
int undefined(double);
#if !defined(__NVPTX__) && !defined(__AMDGPU__)
int undefined(double) { return 0; }
#endif
}

int main(int argc, char **argv) {
  int result = 0;
  if (is_case(argc, argv, "function")) {
#pragma omp target map(result)
    result = grid::undefined(argc);
  } else if (is_case(argc, argv, "shared")) {
#pragma omp target teams num_teams(1) ompx_dyn_cgroup_mem(30000) map(result)
    {
      volatile char own[40000];
#pragma omp allocate(own) allocator(omp_pteam_mem_alloc)
      own[argc] = 1;
      result = own[2];
    }
  } else {
    // The other kernel's variable takes none of this one's room.
#pragma omp target teams num_teams(1) ompx_dyn_cgroup_mem(30000) map(result)
    result = 1;
  }
  CHECK_EQ(result, 1);
}
