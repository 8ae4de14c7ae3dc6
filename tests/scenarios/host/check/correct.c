// Correct code that comes close to what `offload check` looks for. It must find nothing.
#include "cases.h"
#include "check.h"
#include <malloc.h>
#include <omp.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

volatile int small = 10;

void writes_before_it_reads(void) {
  int n = 100 * small + 1, *p = malloc(n * sizeof *p);
  unsigned char bytes[1021];
#pragma omp target map(from : p[0 : n], bytes)
  {
    p[0] = 0;
    for (int i = 1; i < n; i++)
      p[i] = p[i - 1] + 1;
    // Every value, at every alignment.
    for (int i = 0; i < 1021; i++) {
      ((volatile unsigned char *)bytes)[i] = i / 4;
      p[0] += ((volatile unsigned char *)bytes)[i] & 0;
    }
  }
  CHECK_EQ(p[n - 1], n - 1);
  free(p);
}

void padding_and_bit_fields(void) {
  struct padded {
    char tag;
    double value;
    unsigned low : 3, high : 7, flag : 1;
  } made[8], copied[8];
  int n = small - 2;
#pragma omp target map(from : made, copied)
  {
    for (int i = 0; i < n; i++)
      made[i].low = i, made[i].flag = 1, made[i].high = n, made[i].tag = 'a', made[i].value = i;
    for (int i = 0; i < n; i++)
      copied[i] = made[n - 1 - i];
  }
  CHECK_EQ(copied[0].low + copied[0].high, 15);
}

void string_functions(void) {
  char text[13] = "twelve chars", copy[13];
  size_t length = 0;
#pragma omp target map(to : text) map(from : copy, length)
  {
    strcpy(copy, text);
    length = strlen(copy) + (strcmp(copy, text) != 0) + (memchr(text, 'z', small) != NULL);
  }
  CHECK_EQ(length, 12);
}

void changes_that_no_kernel_reads(void) {
  int values[4] = {1, 2, 3, 4}, result = 0;
#pragma omp target data map(to : values)
  {
    values[0] = 5;
#pragma omp target map(from : result)
    result = values[1];
    CHECK_EQ(result, 2);
#pragma omp target
    ((volatile int *)values)[0] = 1;
#pragma omp target map(from : result)
    result = values[0];
  }
  CHECK_EQ(result, 1);
}

void device_heap(void) {
  int *d = NULL, value = 0;
#pragma omp target map(from : d)
  {
    d = malloc(sizeof *d);
    *d = 7;
  }
  CHECK_EQ(omp_target_memcpy(&value, d, sizeof value, 0, 0, omp_get_initial_device(), 0), 0);
  CHECK_EQ(value, 7);
#pragma omp target is_device_ptr(d)
  free(d);
}

void threads_and_devices(void) {
  int sums[8] = {0};
#pragma omp parallel for num_threads(4)
  for (int task = 0; task < 8; task++) {
#pragma omp target parallel for nowait device(task % 3) reduction(+ : sums[task : 1]) map(tofrom : sums[task : 1])
    for (int i = 0; i < 100; i++)
      sums[task] += i;
  }
  for (int task = 0; task < 8; task++)
    CHECK_EQ(sums[task], 4950);
}

int counter;
#pragma omp declare target(counter)

static int count_up(int *mapped) {
  int sum = 0;
#pragma omp target map(from : sum)
  sum = ++counter + ++mapped[0];
  return sum;
}

void child_process(void) {
  int value = 10, status;
#pragma omp target data map(tofrom : value)
  {
    CHECK_EQ(count_up(&value), 12);
    if (fork() == 0) {
      CHECK_EQ(count_up(&value), 14);
      exit(0);
    }
    // The process that runs kernels is not among the program's children.
    CHECK(wait(&status) > 0 && status == 0 && wait(&status) == -1);
    CHECK_EQ(count_up(&value), 14);
  }
}

static sigjmp_buf recovery;

static void recover(int signal) { siglongjmp(recovery, signal); }

__attribute__((constructor)) static void install_handler(void) { signal(SIGSEGV, recover); }

void own_fault_handler(void) {
  volatile char *closed = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  int x = 0;
#pragma omp target map(tofrom : x)
  x++;
  if (sigsetjmp(recovery, 1) == 0) {
    *closed = 1;
    abort();
  }
}

void output(void) {
  printf("one\n");
#pragma omp target
  printf("two\n");
  printf("three\n");
}

static void map_all(char *p, size_t size) {
  memset(p, 1, size);
#pragma omp target map(tofrom : p[0 : size])
  p[size - 1]++;
  CHECK_EQ(p[size - 1], 2);
}

void whole_heap_blocks(void) {
  char *p = malloc(100);
  map_all(p, 100);
  map_all(p = realloc(p, 200), 200);
  map_all(p = reallocarray(p, 100, 3), 300);
  map_all(p, malloc_usable_size(p));
  free(p);
  map_all(p = memalign(16, 310), 310);
  free(p);
  map_all(p = aligned_alloc(64, 640), 640);
  free(p);
  CHECK_EQ(posix_memalign((void **)&p, 64, 1000), 0);
  map_all(p, 1000);
  free(p);
}

void both_sides_write(void) {
  int values[2] = {1, 2}, result = 0;
#pragma omp target data map(tofrom : values)
  for (int step = 0; step < 3; step++) {
    values[0] = 100 + step;
#pragma omp target
    values[0] = 5, values[1] += 1;
#pragma omp target map(from : result)
    result = values[0] + values[1];
  }
  CHECK_EQ(result, 10);
}

void updates_that_lose_nothing(void) {
  int values[4] = {0};
#pragma omp target data map(tofrom : values)
  for (int step = 0; step < 3; step++) {
#pragma omp target
    values[1] += values[0], values[3]++;
#pragma omp target update from(values[3 : 1])
    values[0]++, values[3]++;
#pragma omp target update to(values[0 : 1])
#pragma omp target update to(values[3 : 1])
  }
  CHECK_EQ(values[1] + values[3], 9);
}

MAIN(CASE(writes_before_it_reads), CASE(padding_and_bit_fields), CASE(string_functions),
     CASE(changes_that_no_kernel_reads), CASE(device_heap), CASE(child_process),
     CASE(threads_and_devices), CASE(own_fault_handler), CASE(output),
     CASE(whole_heap_blocks),
     CASE(both_sides_write),
     CASE(updates_that_lose_nothing))
