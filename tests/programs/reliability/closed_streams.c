// Closed standard streams and an unusable TMPDIR do no harm, and the runtime takes none of their
// descriptors.
// COMPILERS: clang-22
// CPU-ONLY
// LLVM-DIFFERS: it needs a temporary file
// NO-LAUNCH
// RUN: /nonexistent
// RUN: LIBOMPTARGET_INFO=-1 /dev/null
#include "usage.h"

#include <fcntl.h>

int main(int argc, char **argv) {
  setenv("TMPDIR", argv[1], 1);
  for (int stream = 0; stream < 3; stream++)
    close(stream);
  for (int device = 0; device < 4; device++) {
    omp_set_default_device(device);
    check_offload();
    CHECK(omp_target_alloc(8, 99) == NULL);
  }
  for (int stream = 0; stream < 3; stream++)
    CHECK_EQ(fcntl(stream, F_GETFD), -1);
}
