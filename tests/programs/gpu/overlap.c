// Two nowait regions run at the same time: each sees the flag that the other raises meanwhile.
// NOT-CHECKED: a strict device runs one kernel at a time
#include "check.h"

static void meet(int *flags, int own, int *met) {
#pragma omp target nowait is_device_ptr(flags) map(from : met[0 : 1])
  {
    int seen = 0;
#pragma omp atomic write
    flags[own] = 1;
    for (double end = omp_get_wtime() + 0.25; !seen && omp_get_wtime() < end;) {
#pragma omp atomic read
      seen = flags[1 - own];
    }
    *met = seen;
  }
}

int main(void) {
  int device = omp_get_default_device(), met[2] = {0};
  int *flags = omp_target_alloc(2 * sizeof *flags, device);
  // A thread's first region allocates memory, which a driver may order with running kernels.
  for (int attempt = 0; attempt < 40 && !(met[0] && met[1]); attempt++) {
#pragma omp target is_device_ptr(flags)
    flags[0] = flags[1] = 0;
    meet(flags, 0, &met[0]);
    meet(flags, 1, &met[1]);
#pragma omp taskwait
  }
  CHECK(met[0] && met[1]);
  omp_target_free(flags, device);
}
