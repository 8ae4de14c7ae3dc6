// Keeps much `nowait` work in flight on a stand-in, which is told to finish none of it for a while.
#include "stand_in_log.h"
#include "usage.h"

#include <fcntl.h>
#include <time.h>

enum { MOST = 2000, LENGTH = 16 };

static int input[LENGTH] = {[LENGTH - 1] = 1000}, values[MOST][LENGTH];
static int waits_before_hold;

static int count_waits(void) {
  return count_logged("call cuStreamSynchronize") + count_logged("call cuEventSynchronize") +
         count_logged("call hsa_signal_wait");
}

static int count_copies(void) {
  return count_logged("call cuMemcpy") + count_logged("call hsa_amd_memory_async_copy");
}

static void hold(void) {
  check_offload();
  waits_before_hold = count_waits();
  close(creat(getenv("STAND_IN_HOLD"), 0600));
}

// Returns when the count has been reached, with no wait for the device.
static void reach(int (*count)(void), int wanted) {
  while (count() < wanted && count_waits() == waits_before_hold)
    usleep(10000);
  CHECK_EQ(count_waits(), waits_before_hold);
  CHECK(count_entries("/proc/self/task") < 20);
}

static void release(void) {
  unlink(getenv("STAND_IN_HOLD"));
#pragma omp taskwait
}

// Each region uploads data of its own and data that all share, and copies a result back.
static void regions(int count, int measures) {
  hold();
  for (int index = 0; index < count; index++) {
    int *own = values[index];
    own[0] = index;
#pragma omp target nowait map(own[0 : LENGTH]) map(to : input)
    own[1] = own[0] + input[LENGTH - 1];
  }
  reach(kernels_waiting, count);
  if (measures) {
    // Helper threads that spin would use at least as much processor time as passes.
    usleep(50000);
    clock_t before = clock();
    usleep(400000);
    CHECK(clock() - before < 0.25 * CLOCKS_PER_SEC);
  }
  release();
  for (int index = 0; index < count; index++)
    CHECK_EQ(values[index][1], index + 1000);
}

static void copies(const char *kind, int count) {
#define IS(name) (strcmp(kind, #name) == 0)
  int device = omp_get_default_device(), host = omp_get_initial_device();
  for (int index = 0; index < count; index++) {
    int *own = values[index];
    own[0] = IS(exit) ? index + 1 : 0;
#pragma omp target enter data map(to : own[0 : LENGTH]) if (!IS(enter))
    own[0] = IS(exit) ? 0 : index + 1;
  }
  hold();
  int before = count_copies();
  for (int index = 0; index < count; index++) {
    int *own = values[index];
    if (IS(enter)) {
#pragma omp target enter data nowait map(to : own[0 : LENGTH])
    } else if (IS(update)) {
#pragma omp target update nowait to(own[0 : LENGTH])
    } else if (IS(exit)) {
#pragma omp target exit data nowait map(from : own[0 : LENGTH])
    } else {
      void *there = omp_get_mapped_ptr(own, device);
      CHECK_EQ(omp_target_memcpy_async(there, own, sizeof *own, 0, 0, device, host, 0, NULL), 0);
    }
  }
  reach(count_copies, before + count);
  release();
  CHECK_EQ(count_copies(), before + count);
  for (int index = 0; index < count; index++) {
    int *own = values[index];
    CHECK_EQ(is_present(own), !IS(exit));
    if (!IS(exit)) {
      own[0] = 0;
#pragma omp target update from(own[0 : 1])
    }
    CHECK_EQ(own[0], index + 1);
  }
}

int main(int argc, char **argv) {
  int count = atoi(argv[2]), measures = is_case(argc, argv, "waiting");
  measures || is_case(argc, argv, "regions") ? regions(count, measures) : copies(argv[1], count);
}
