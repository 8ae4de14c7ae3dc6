// Keeps much `nowait` work in flight on a stand-in, which is told to finish none of it for a while.
#include "foreign_work.h"
#include "stand_in_log.h"
#include "usage.h"

#include <fcntl.h>
#include <time.h>

#define IS(name) (strcmp(kind, #name) == 0)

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
  CHECK(count_entries("/proc/self/task") < 28);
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

// Each construct copies back more than is staged for an ordinary one.
static void large_results(const char *kind, int count) {
  const size_t sizes[] = {200 << 10, 300 << 10, 2 * MIB + 100}, stride = 3 * MIB;
  int device = omp_get_default_device(), host = omp_get_initial_device();
  char *all = calloc(count, stride);
  int has_kernel = IS(large_region) || IS(large_always);
  for (int index = 0; index < count; index++) {
    char *own = all + index * stride;
    size_t size = sizes[index % 3];
    memset(own, 1, size);
#pragma omp target enter data map(to : own[0 : size]) if (!IS(large_region))
    memset(own, IS(large_region), size);
  }
  hold();
  int before = count_copies(), copies = 0;
  for (int index = 0; index < count; index++) {
    char *own = all + index * stride;
    size_t size = sizes[index % 3];
    copies += (size / MIB + 1) * (IS(large_region) ? 2 : 1);
    if (IS(large_region)) {
#pragma omp target nowait map(own[0 : size])
      own[size - 1]++;
    } else if (IS(large_always)) {
#pragma omp target nowait map(always, from : own[0 : size])
      own[size - 1]++;
    } else if (IS(large_update)) {
#pragma omp target update nowait from(own[0 : size])
    } else if (IS(large_exit)) {
#pragma omp target exit data nowait map(from : own[0 : size])
    } else {
      void *there = omp_get_mapped_ptr(own, device);
      CHECK_EQ(omp_target_memcpy_async(own, there, size, 0, 0, host, device, 0, NULL), 0);
    }
  }
  reach(count_copies, before + copies);
  release();
  CHECK_EQ(count_copies(), before + copies);
  for (int index = 0; index < count; index++) {
    char *own = all + index * stride;
    size_t size = sizes[index % 3];
    CHECK(own[0] == 1 && memcmp(own, own + 1, size - 2) == 0 && own[size] == 0);
    CHECK_EQ(own[size - 1], 1 + has_kernel);
  }
}

// What a region has fetched early is out of date if another has changed the data since.
static void changed_meanwhile(void) {
  char *own = calloc(1, 2 * MIB);
#pragma omp target enter data map(to : own[0 : 2 * MIB])
  hold();
  int before = count_copies();
#pragma omp target nowait map(always, from : own[0 : 2 * MIB])
  own[0] = 1;
  reach(count_copies, before + 2);
#pragma omp target map(always, from : own[MIB : 1])
  own[MIB] = 2;
  release();
  CHECK(own[0] == 1 && own[MIB] == 2);
}

// The pinned buffers of an upload that is still queued go on to serve other uploads.
static void large_upload(void) {
  const size_t size = 72 * MIB;
  char *first = malloc(size), *second = calloc(1, MIB);
  int sum = 0;
  memset(first, 1, size);
  hold();
#pragma omp target nowait map(to : first[0 : size]) map(sum)
  for (size_t i = size - 12 * MIB; i < size; i += MIB)
    sum += first[i];
  while (kernels_waiting() == 0)
    usleep(10000);
  usleep(50000);
  for (int round = 0; round < 3; round++) {
#pragma omp target data map(to : second[0 : MIB])
    {}
  }
  release();
  CHECK_EQ(sum, 12);
}

// The memory of a mapping is not used again while an update has yet to read it.
static void unmapped_meanwhile(void) {
  int *old = values[0], *new = values[1];
  old[0] = 1, new[0] = 2;
#pragma omp target enter data map(to : old[0 : LENGTH])
  hold();
  int before = count_copies();
#pragma omp target update nowait from(old[0 : LENGTH])
  reach(count_copies, before + 1);
#pragma omp target exit data map(delete : old[0 : LENGTH])
#pragma omp target enter data map(to : new[0 : LENGTH])
  release();
  CHECK_EQ(old[0], 1);
}

// What an exit has fetched early is out of date if another region has had the data since.
static void mapped_meanwhile(void) {
  int *own = values[0];
#pragma omp target enter data map(to : own[0 : LENGTH])
  hold();
  int before = count_copies();
#pragma omp target exit data nowait map(from : own[0 : LENGTH])
  reach(count_copies, before + 1);
#pragma omp target update from(own[1 : 1])
#pragma omp target map(own[0 : LENGTH])
  own[0] = 5;
  release();
  CHECK(own[0] == 5 && !is_present(own));
}

// The constructs return with no wait, and what depends on them comes after the object's work.
static void interop(void) {
  omp_interop_t object = omp_interop_none;
  int order = 0;
#pragma omp interop init(targetsync : object)
  hold();
  queue_foreign_work(object);
#pragma omp interop use(object) nowait depend(in : order)
#pragma omp interop destroy(object) nowait depend(in : order)
  CHECK(object == omp_interop_none && count_waits() == waits_before_hold);
  CHECK(!is_foreign_work_done());
#pragma omp target nowait depend(out : order) map(order)
  order = 1;
  usleep(50000);
  CHECK_EQ(kernels_waiting(), 0);
  release();
  CHECK(is_foreign_work_done() && order == 1);
}

// Together the regions need more memory than the device has.
static void memory(int count) {
  char *all = malloc(count * 8 * MIB);
  hold();
  for (char *own = all; own < all + count * 8 * MIB; own += 8 * MIB) {
#pragma omp target nowait map(alloc : own[0 : 8 * MIB])
    own[0] = 1;
  }
  while (count_logged("queued ") < count + 1)
    usleep(10000);
  release();
}

// Copies of several sizes, an attached pointer and rows.
static void mixed_copies(int count) {
  const size_t size = MIB + 50000;
  struct { char *data; int rows[4][4]; } *all = calloc(count, sizeof *all);
  for (int index = 0; index < count; index++) {
    __auto_type own = all + index;
    own->data = calloc(size, 1), own->data[0] = index;
#pragma omp target nowait map(own[0 : 1], own->data[0 : size])
    own->rows[1][1] = own->data[size - 1] = own->data[0] + 1;
  }
#pragma omp taskwait
  for (int index = 0; index < count; index++)
    CHECK(all[index].rows[1][1] == index + 1 && all[index].data[size - 1] == index + 1);

  int device = omp_get_default_device(), host = omp_get_initial_device(), back[4][4] = {0};
  const size_t volume[] = {2, 2}, at[] = {0, 0}, shape[] = {4, 4};
  void *there = omp_target_alloc(sizeof back, device);
  omp_target_memcpy_rect(there, all->rows, sizeof(int), 2, volume, at, at, shape, shape, device, host);
  omp_target_memcpy_rect(back, there, sizeof(int), 2, volume, at, at, shape, shape, host, device);
  CHECK_EQ(back[1][1], 1);
}

int main(int argc, char **argv) {
  const char *kind = argv[1];
  int count = atoi(argv[2]);
  if (IS(regions) || IS(waiting))
    regions(count, IS(waiting));
  else if (IS(mixed_copies))
    mixed_copies(count);
  else if (IS(large_upload))
    large_upload();
  else if (strncmp(kind, "large_", 6) == 0)
    large_results(kind, count);
  else if (IS(changed_meanwhile))
    changed_meanwhile();
  else if (IS(unmapped_meanwhile))
    unmapped_meanwhile();
  else if (IS(mapped_meanwhile))
    mapped_meanwhile();
  else if (IS(interop))
    interop();
  else if (IS(memory))
    memory(count);
  else
    copies(kind, count);
}
