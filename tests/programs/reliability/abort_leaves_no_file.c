// A fatal error removes the file with which libomp marks a process, as libomp's own errors do.
// COMPILERS: clang-22
// CPU-ONLY
// LLVM-DIFFERS: it leaves the file
// FINDS: runtime-error
// STDERR: offload-rs: error:
#include "usage.h"

#include <signal.h>
#include <sys/wait.h>

static int is_marked(int process) {
  char path[100];
  snprintf(path, sizeof path, "/dev/shm/__KMP_REGISTERED_LIB_%d_%d", process, (int)getuid());
  return access(path, F_OK) == 0;
}

int main(void) {
  int status, child = fork();
  check_offload();
  CHECK(omp_get_max_threads() > 0);
  if (child == 0) {
    CHECK(is_marked(getpid()));
#pragma omp target enter data map(present, to : status)
  }
  CHECK(wait(&status) == child && WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
  CHECK(!is_marked(child) && is_marked(getpid()));
}
