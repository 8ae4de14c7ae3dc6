// Programs that stretch `offload check` itself.
#include "cases.h"
#include "check.h"
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

// More than a process may have mappings of its own, by default. One is overrun.
void many_mappings(void) {
  enum { COUNT = 40000 };
  int **rows = malloc(COUNT * sizeof *rows), sum = 0;
#pragma omp target enter data map(alloc : rows[0 : COUNT])
  for (int i = 0; i < COUNT; i++) {
    rows[i] = calloc(2, sizeof(int));
    rows[i][0] = 1;
#pragma omp target enter data map(to : rows[i][0 : 1])
  }
#pragma omp target map(tofrom : sum)
  for (int i = 0; i < COUNT; i++) {
    sum += rows[i][0];
    if (i == COUNT - 1)
      rows[i][1] = 5;
  }
  CHECK_EQ(sum, COUNT);
}

// Prints the number of the kernels' process, and dies during a kernel that never ends.
void killed(void) {
  int process;
#pragma omp target map(from : process)
  process = getpid();
  CHECK(process != getpid());
  printf("%d\n", process);
  fflush(stdout);
  int program = getpid();
#pragma omp target
  {
    kill(program, SIGKILL);
    for (;;)
      pause();
  }
}

// Kernels get all the processors, though the thread that launches them is bound to one.
void processors(void) {
  int on_device;
#pragma omp parallel
  {
#pragma omp barrier
  }
#pragma omp target map(from : on_device)
  on_device = omp_get_num_procs();
  CHECK_EQ(on_device, omp_get_num_procs());
}

void own_status(void) {
  int status = 0;
#pragma omp target enter data map(to : status)
#pragma omp target map(always, from : status)
  status = 7;
  exit(status);
}

void aborts(void) { abort(); }

void unreadable(void) {
  char *p = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
#pragma omp target enter data map(to : p[0 : 4096])
}

MAIN(CASE(many_mappings), CASE(killed), CASE(processors), CASE(own_status),
     CASE(aborts),
     CASE(unreadable))
