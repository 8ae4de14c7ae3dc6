// Each paragraph is a case for `offload check --virtual-gpu`. A `FINDS` line gives a finding's severity,
// kind and variable, and words of its help. A case without one is correct. `ONLY` names a vendor: LLVM 19
// has no locks for AMD.
#include "check.h"
#include <stdlib.h>

enum { N = 256 };
static int a[N], b[N];

#pragma omp begin declare target
int table[8], total;
omp_lock_t locks[2];
// A call of it makes a kernel generic, and keeps the optimiser from seeing how memory is used.
__attribute__((noinline)) static int *opaque(int *pointer) {
  __asm__ volatile("" ::: "memory");
  return pointer;
}
__attribute__((noinline)) static int twice(volatile int *value) { return 2 * *value; }
#pragma omp end declare target

// FINDS: error race sum reduction
void missing_reduction(int n) {
  int sum = 0;
#pragma omp target teams distribute parallel for map(sum)
  for (int i = 0; i < n; i++)
    sum += i;
}

// FINDS: error race total atomic
void update_across_teams(int n) {
#pragma omp target teams distribute
  for (int i = 0; i < n; i++)
    total++;
}

// FINDS: error race scratch private
void missing_private(int n) {
#pragma omp target teams num_teams(1) map(a)
  {
    int scratch;
#pragma omp parallel for
    for (int i = 0; i < n; i++) {
      scratch = i;
      a[i] = twice(&scratch);
    }
  }
}

// FINDS: error race tile barrier
void missing_barrier_in_a_warp(int n) {
#pragma omp target teams num_teams(1) thread_limit(128) map(a)
  {
    int tile[64] = {0};
#pragma omp parallel num_threads(64)
    {
      int me = omp_get_thread_num();
      tile[me] = me + n;
      a[me] = tile[me ^ 1];
    }
  }
}

// FINDS: error race b barrier
void missing_barrier_between_warps(int n) {
#pragma omp target parallel num_threads(128) map(a, b)
  {
    int me = omp_get_thread_num();
    b[me] = n;
    a[me] = b[me ^ 64];
  }
}

// FINDS: error race a split
void neighbour_in_another_team(int n) {
#pragma omp target teams distribute map(a)
  for (int i = 1; i < n; i++)
    a[i] = a[i - 1] + 1;
}

// FINDS: error race count atomic
void plain_read_of_an_atomic(int n) {
  int count = 0;
#pragma omp target teams distribute parallel for map(count)
  for (int i = 0; i < n; i++)
    if (count < 1000) {
#pragma omp atomic
      count++;
    }
}

// FINDS: error race a split
void flag_without_release(int n) {
  int flag = 0;
#pragma omp target teams num_teams(2) map(a, b, flag)
  if (omp_get_team_num() == 1) {
    a[0] = n;
#pragma omp atomic write
    flag = 1;
  } else {
    for (int seen = 0; !seen;)
#pragma omp atomic read acquire
      seen = flag;
    b[0] = a[0];
  }
}

// FINDS: error race total same name
void two_criticals(int n) {
#pragma omp target parallel num_threads(128)
  if (omp_get_thread_num() == 0) {
#pragma omp critical(one)
    total += n;
  } else if (omp_get_thread_num() == 64) {
#pragma omp critical(one)
    table[0] = 1;
#pragma omp critical(other)
    total -= n;
  }
}

// FINDS: warning race total one team
void critical_across_teams(int n) {
#pragma omp target teams distribute
  for (int i = 0; i < n; i++)
#pragma omp critical
    total++;
}

// ONLY: sm_90
// FINDS: error race count same lock
void two_locks(int n) {
  int count = 0;
#pragma omp target parallel num_threads(2) map(count)
  {
    omp_set_lock(&locks[omp_get_thread_num()]);
    count++;
    omp_unset_lock(&locks[omp_get_thread_num()]);
  }
}

// FINDS: error race a depend
void overlapping_kernels(int n) {
#pragma omp target data map(a, b)
  {
#pragma omp target teams distribute parallel for nowait
    for (int i = 0; i < n; i++)
      a[i] = i;
#pragma omp target teams distribute parallel for nowait
    for (int i = 0; i < n; i++)
      b[i] = a[i];
#pragma omp taskwait
  }
}

// FINDS: error divergent-barrier - same barriers
void barrier_for_some(int n) {
#pragma omp target parallel num_threads(128) map(a)
  {
    a[omp_get_thread_num()]++;
    if (omp_get_thread_num() < n / 4) {
#pragma omp barrier
    }
    a[omp_get_thread_num()]++;
  }
}

// FINDS: error uninitialized tile barrier
void unwritten_shared_memory(int n) {
#pragma omp target teams num_teams(2) thread_limit(128) map(a)
  {
    int tile[64];
#pragma omp parallel num_threads(64)
    {
      int me = omp_get_thread_num();
      if (me < n / 8 || omp_get_team_num() == 0)
        tile[me] = me;
#pragma omp barrier
      a[omp_get_team_num() * 64 + me] = tile[me ^ 1] + 1;
    }
  }
}

// FINDS: error out-of-bounds table index
void past_a_declared_variable(int n) {
#pragma omp target
  table[n] = 1;
}

// FINDS: error out-of-bounds table index
void past_a_declared_variable_by_pointer(int n) {
#pragma omp target map(a)
  a[0] = opaque(table + (n < 0))[n / 32];
}

// FINDS: error out-of-bounds own index
// FINDS: error uninitialized own value
void own_array(int n) {
#pragma omp target parallel num_threads(2) map(a)
  {
    volatile int own[4];
#pragma omp allocate(own) allocator(omp_thread_mem_alloc)
    own[n / 64] = 1;
    own[n / 128] = 1;
    a[omp_get_thread_num()] = own[n / 256] + 1;
  }
}

// FINDS: error out-of-bounds block malloc
// FINDS: error uninitialized block value
void own_heap(int n) {
#pragma omp target map(a)
  {
    int *block = opaque(malloc(n));
    block[n / 4] = 1;
    a[0] = block[1] + 1;
    free(block);
  }
}

// ONLY: sm_90
// FINDS: error use-after-free block last use
// FINDS: error invalid-free - once
void freed_heap(int n) {
#pragma omp target
  {
    volatile int *volatile block = malloc(n);
    free((void *)block);
    total = block[1];
    free((void *)block);
  }
}

// FINDS: error out-of-bounds a[0:n-1] widen
void past_a_mapping(int n) {
#pragma omp target teams distribute parallel for map(a[0:n-1])
  for (int i = 0; i < n; i++)
    a[i] = i;
}

// FINDS: error uninitialized a copy the host's value in
void unwritten_mapping(int n) {
#pragma omp target teams distribute parallel for map(from : a)
  for (int i = 0; i < n; i++)
    a[i] += i;
}

// FINDS: warning stale-copy table target update
void stale_variable(int n) {
#pragma omp target
  total = 0;
  table[3] = n;
#pragma omp target map(a)
  a[0] = table[n / 64 - 1];
}

// FINDS: error host-memory pointer map
void host_memory(int n) {
  int *pointer = calloc(n, sizeof(int));
#pragma omp target
  pointer[0] = n;
}

void reductions_and_atomics(int n) {
  long sum = 0, count = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum) num_teams(1100) thread_limit(8) map(count)
  for (int i = 0; i < 40 * n; i++) {
    sum += i;
#pragma omp atomic
    count++;
  }
  CHECK_EQ(sum, count * (count - 1) / 2);
}

void neighbouring_bytes(int n) {
  static union { char bytes[N]; long words[N / 8]; } data;
#pragma omp target parallel map(data)
  {
#pragma omp for
    for (int i = 0; i < n / 8; i++)
      data.words[i] = -1;
#pragma omp for
    for (int i = 0; i < n; i++)
      data.bytes[i] = 1;
  }
  CHECK_EQ(data.bytes[N - 1], 1);
}

void barriers_in_a_generic_kernel(int n) {
#pragma omp target teams num_teams(2) thread_limit(128) map(a)
  {
    int tile[128], rounds = 0;
    opaque(&rounds);
#pragma omp parallel
    {
      int me = omp_get_thread_num();
      tile[me] = me + rounds;
#pragma omp barrier
      a[omp_get_team_num() * 128 + me] = tile[omp_get_num_threads() - 1 - me];
#pragma omp barrier
#pragma omp single
      rounds++;
    }
    a[omp_get_team_num() * 128] = rounds;
  }
  CHECK_EQ(a[128], 1);
}

void sequential_code_between_parallel_loops(int n) {
#pragma omp target teams distribute map(a, b)
  for (int team = 0; team < 2; team++) {
    int step = b[team]++;
#pragma omp parallel for
    for (int i = 0; i < n / 2; i++)
      a[team * n / 2 + i] = step + b[team];
    b[team] += a[team * n / 2];
  }
  CHECK_EQ(b[1], 2);
}

void kernels_that_wait_or_share_nothing(int n) {
#pragma omp target data map(a, b)
  {
    for (int half = 0; half < 2; half++) {
#pragma omp target teams distribute parallel for nowait depend(out : a[half])
      for (int i = half; i < n; i += 2)
        a[i] = i;
    }
#pragma omp target teams distribute parallel for nowait depend(in : a[0], a[1])
    for (int i = 0; i < n; i++)
      b[i] = a[n - 1 - i];
#pragma omp taskwait
#pragma omp target
    a[0] = b[0];
  }
  CHECK_EQ(a[0], n - 1);
}

void critical_in_a_team(int n) {
#pragma omp target parallel for num_threads(96) map(always, from : total)
  for (int i = 0; i < n; i++)
#pragma omp critical
    total++;
  CHECK_EQ(total, n);
}

// ONLY: sm_90
void one_lock(int n) {
  int count = 0;
#pragma omp target parallel for num_threads(96) map(count)
  for (int i = 0; i < n; i++) {
    omp_set_lock(&locks[0]);
    count++;
    omp_unset_lock(&locks[0]);
  }
  CHECK_EQ(count, n);
}

void messages_passed_along(int n) {
  int flags[3] = {0};
#pragma omp target teams num_teams(3) map(a, flags)
#pragma omp parallel num_threads(1)
  {
    int me = omp_get_team_num();
    for (int seen = me == 2; !seen;)
#pragma omp atomic read acquire
      seen = flags[me + 1];
    a[me] = me == 2 ? n : a[2] + a[me + 1];
#pragma omp flush
#pragma omp atomic write
    flags[me] = 1;
  }
  CHECK_EQ(a[0], 3 * n);
}

#define CASE(name) if (is_case(argc, argv, #name)) name(N + argc - 2);
int main(int argc, char **argv) {
  CASE(missing_reduction)
  CASE(update_across_teams)
  CASE(missing_private)
  CASE(missing_barrier_in_a_warp)
  CASE(missing_barrier_between_warps)
  CASE(neighbour_in_another_team)
  CASE(plain_read_of_an_atomic)
  CASE(flag_without_release)
  CASE(two_criticals)
  CASE(critical_across_teams)
  CASE(two_locks)
  CASE(overlapping_kernels)
  CASE(barrier_for_some)
  CASE(unwritten_shared_memory)
  CASE(past_a_declared_variable)
  CASE(past_a_declared_variable_by_pointer)
  CASE(own_array)
  CASE(own_heap)
  CASE(freed_heap)
  CASE(past_a_mapping)
  CASE(unwritten_mapping)
  CASE(stale_variable)
  CASE(host_memory)
  CASE(reductions_and_atomics)
  CASE(neighbouring_bytes)
  CASE(barriers_in_a_generic_kernel)
  CASE(sequential_code_between_parallel_loops)
  CASE(kernels_that_wait_or_share_nothing)
  CASE(critical_in_a_team)
  CASE(one_lock)
  CASE(messages_passed_along)
}
