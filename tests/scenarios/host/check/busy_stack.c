// Scalars on a page of the stack that is too busy to protect. Only debug registers can watch them.
#include "cases.h"
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <omp.h>
#include <sys/syscall.h>
#include <unistd.h>

volatile double sink;

struct __attribute__((aligned(64))) frame {
  volatile int work, count;
  volatile double residual;
};

static void keep_busy(struct frame *frame) {
  for (int i = 0; i < 100000; i++)
    frame->work++;
}

void at_once(void) {
  struct frame frame = {0};
  volatile double *residual = &frame.residual;
  volatile int *count = &frame.count;
#pragma omp target data map(tofrom : residual[0 : 1], count[0 : 1])
  {
#pragma omp target
    *residual = 1, *count = 1;
    keep_busy(&frame);
    frame.count = 0;
    sink = frame.count;
    sink = frame.residual; // FINDS: stale-host
  }
}

void late(void) {
  struct frame frame = {0};
  volatile double *residual = &frame.residual;
#pragma omp target data map(tofrom : residual[0 : 1])
  for (int step = 0; step < 100; step++) {
#pragma omp target
    *residual += 1;
    keep_busy(&frame);
#pragma omp target update from(residual[0 : 1]) if (step != 90)
    sink = frame.residual; // FINDS: stale-host
  }
}

// The value is replaced before the checker hears of the read.
void read_and_written_at_once(void) {
  struct frame frame = {0};
  volatile int *count = &frame.count;
#pragma omp target data map(tofrom : count[0 : 1])
  {
#pragma omp target
    *count = 7;
    keep_busy(&frame);
    __atomic_fetch_add(count, 1, __ATOMIC_RELAXED); // FINDS: stale-host
  }
}

void reset_by_another_thread(void) {
  struct frame frame = {0};
  volatile double *residual = &frame.residual;
#pragma omp target data map(tofrom : residual[0 : 1])
  for (int step = 0; step < 3; step++) {
#pragma omp target
    *residual += 1;
    keep_busy(&frame);
#pragma omp parallel num_threads(2)
    if (omp_get_thread_num() == 1)
      *residual = 0;
    sink = frame.residual;
  }
}

// The first instruction ends in a byte that, taken as a prefix, would make the load twice as wide.
void beside_a_stale_word(void) {
  struct frame frame = {0};
  volatile int *pair = (volatile int *)&frame.residual;
#pragma omp target data map(tofrom : pair[0 : 2])
  {
#pragma omp target
    pair[1] = 1;
    keep_busy(&frame);
    asm volatile("lea 0x48(%0), %%rax; mov (%0), %%ecx" : : "d"(pair) : "rax", "rcx");
    asm volatile("mov %0, %%rax; mov (%%rax), %%rax" : : "d"(pair) : "rax"); // FINDS: stale-host
  }
}

void ask_for_registers(void) {
  struct perf_event_attr event = {.type = PERF_TYPE_BREAKPOINT, .size = sizeof event,
      .bp_type = HW_BREAKPOINT_RW, .bp_addr = (long)&sink, .bp_len = 8, .sample_period = 1,
      .exclude_kernel = 1, .exclude_hv = 1, .remove_on_exec = 1, .sigtrap = 1};
  puts(syscall(SYS_perf_event_open, &event, 0, -1, -1, 0) < 0 ? "refused" : "granted");
}

MAIN(CASE(at_once), CASE(late), CASE(read_and_written_at_once), CASE(reset_by_another_thread),
     CASE(beside_a_stale_word), CASE(ask_for_registers))
