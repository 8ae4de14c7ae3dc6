// The floor under an empty region on an NVIDIA GPU: the driver's launch and wait, with no runtime.
// The kernel is read from the file that CUBIN names.
#include "../support/bench.h"
#include "cuda_driver.h"

static void bare_launch(struct bench *b) {
  static _Alignas(8) char image[1 << 16];
  FILE *file = fopen(getenv("CUBIN"), "rb");
  CHECK(file && fread(image, 1, sizeof image, file) > 0 && feof(file));

  CUmodule module;
  CUfunction kernel;
  CUstream stream;
  use_primary_context(0);
  CUDA(cuModuleLoadData, &module, image);
  CUDA(cuModuleGetFunction, &kernel, module, "nothing");
  CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);

  __typeof__(cuLaunchKernel) *launch = DRIVER(cuLaunchKernel);
  __typeof__(cuStreamSynchronize) *wait = DRIVER(cuStreamSynchronize);
  TIMED(b) {
    CHECK_EQ(launch(kernel, 1, 1, 1, 128, 1, 1, 0, stream, NULL, NULL), CUDA_SUCCESS);
    CHECK_EQ(wait(stream), CUDA_SUCCESS);
  }
}

int main(int argc, char **argv) {
  static const struct bench_case cases[] = {{"bare-launch", bare_launch, "ns", "1"}, {0}};
  return bench_main(argc, argv, cases);
}
