// A crash handler forks in the middle of a copy. Nothing hangs, and the child is told.
// COMPILERS: clang-22
// CPU-ONLY
// LLVM-DIFFERS: it has no such error
// EXIT: 7
// STDERR: cannot be used after fork, because the parent forked in the middle of an operation
#include "usage.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

static void on_crash(int number) {
  int status, child = fork();
  if (child == 0)
    _exit(omp_target_alloc(8, 0) == NULL ? 7 : 1);
  waitpid(child, &status, 0);
  _exit(WEXITSTATUS(status));
}

int main(void) {
  check_offload();
  signal(SIGSEGV, on_crash);
  char *unreadable = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(unreadable, 4096, PROT_NONE);
#pragma omp target enter data map(to : unreadable[0 : 64])
}
