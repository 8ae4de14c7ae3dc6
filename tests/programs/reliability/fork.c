// A child's CPU devices work and keep their data, whatever other threads were doing at the fork.
// COMPILERS: clang-22
// CPU-ONLY
// LLVM-DIFFERS: the child inherits held locks
// RUN: steady
// RUN: OFFLOAD_HOST_DEVICES=48 starting
#define _GNU_SOURCE
#include "usage.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <sys/wait.h>

enum { THREADS = 3, FORKS = 40, SIZE = 1 << 18 };
static char shared[SIZE];
static int resident = 1;
static atomic_int stop, busy_device;

static void use_shared_data(int device, int offset) {
#pragma omp target data map(to : shared) device(device)
  {
#pragma omp target update to(shared) device(device)
  }
  static char scattered[SIZE];
#pragma omp target enter data map(alloc : scattered[offset : 1]) device(device)
#pragma omp target exit data map(release : scattered[offset : 1]) device(device)
  omp_target_free(omp_target_alloc(3 * MIB, device), device);
}

static void *work(void *unused) {
  for (int turn = 0; !stop; turn++)
    use_shared_data(busy_device, turn % SIZE);
  return NULL;
}

static void run_child(void) {
  alarm(30);
  use_shared_data(busy_device, 0);
#pragma omp target exit data map(delete : shared) device(busy_device)
  CHECK(!omp_target_is_present(shared, busy_device));
#pragma omp target exit data map(from : resident)
  CHECK_EQ(resident, 2);
  omp_set_default_device(busy_device);
  check_offload();
  exit(0);
}

int main(int argc, char **argv) {
  // No fork may meet libomp half started. Its name is looked up, since an import would start it.
  int (*libomp_threads)(void *) = dlsym(RTLD_DEFAULT, "__kmpc_global_num_threads");
  CHECK(libomp_threads(NULL) > 0);
#pragma omp target enter data map(to : resident)
#pragma omp target map(alloc : resident)
  resident++;
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++)
    threads[i] = start_thread(work, 0);
  for (int i = 0; i < FORKS; i++) {
    // The others then open a device and load the image while this thread forks.
    if (is_case(argc, argv, "starting"))
      busy_device++;
    usleep(50 * i);
    int status, child = fork();
    if (child == 0)
      run_child();
    CHECK_EQ(waitpid(child, &status, 0), child);
    CHECK_EQ(status, 0);
  }
  stop = 1;
  for (int i = 0; i < THREADS; i++)
    pthread_join(threads[i], NULL);
  CHECK_EQ(resident, 1);
}
