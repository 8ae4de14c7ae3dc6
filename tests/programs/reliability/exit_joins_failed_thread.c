// An exit handler joins a thread whose construct fails meanwhile. The status stands.
// COMPILERS: clang-22
// LLVM-DIFFERS: it aborts
// EXIT: 7
// STDERR: offload-rs: warning: a thread was stopped during exit: there is no device 99
#include "usage.h"

#include <semaphore.h>

static sem_t exiting;
static pthread_t thread;

static void *fail(void *unused) {
  sem_wait(&exiting);
#pragma omp target device(99)
  {}
  abort();
}

static void join(void) {
  sem_post(&exiting);
  pthread_join(thread, NULL);
}

int main(void) {
  sem_init(&exiting, 0, 0);
  atexit(join);
  check_offload();
  thread = start_thread(fail, 0);
  return 7;
}
