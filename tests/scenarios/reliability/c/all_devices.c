// Leaves data on the devices named in its arguments, in that order. With FORK set it then forks.
#include "usage.h"

#include <sys/wait.h>

static int data[256];

// The child names each device that still works, and runs a region on the last.
static void fork_and_report(void) {
  int status, child = fork();
  if (child == 0) {
    for (int device = 0; device < omp_get_num_devices(); device++)
      if (omp_target_alloc(8, device))
        printf("%d ", device);
    omp_set_default_device(omp_get_num_devices() - 1);
    check_offload();
    printf("work\n");
    omp_set_default_device(0);
    if (getenv("CHILD_USES_GPU"))
      check_offload();
    exit(0);
  }
  CHECK_EQ(waitpid(child, &status, 0), child);
  printf("the child's signal is %d\n", WIFSIGNALED(status) ? WTERMSIG(status) : 0);
  check_offload();
}

int main(int argc, char **argv) {
  for (int i = 1; i < argc; i++) {
    omp_set_default_device(atoi(argv[i]));
    check_offload();
#pragma omp target enter data map(to : data)
  }
  if (getenv("FORK"))
    fork_and_report();
}
