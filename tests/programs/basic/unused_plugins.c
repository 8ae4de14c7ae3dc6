// A program that has only CPU images does not pay for opening the GPU plugins.
// COMPILERS: clang-19
// CPU-ONLY
// LLVM-DIFFERS: its plugins are part of its runtime
#include "check.h"

int main(void) {
  int plugins = 0, ran = 0;
#pragma omp target map(ran)
  ran = !omp_is_initial_device();
  FILE *maps = fopen("/proc/self/maps", "r");
  for (char line[4096]; fgets(line, sizeof line, maps);) {
    CHECK(!strstr(line, "offload-plugin-cuda") && !strstr(line, "offload-plugin-amdgpu"));
    plugins += strstr(line, "offload-plugin-") != NULL;
  }
  fclose(maps);
  CHECK(ran && plugins > 0);
}
