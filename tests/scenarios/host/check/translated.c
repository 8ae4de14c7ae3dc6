// After its first access to a protected page, an examined kernel runs in a translation of its code.
// That must calculate what the original does, and must hide no mistake. Every array here has an edge or
// unwritten bytes on the pages that are used.
#include "cases.h"
#include "check.h"
#include <math.h>
#include <stdlib.h>

volatile int small = 301, large = 30001;

// Each flag is set before an access and tested after it, for all mixtures of them.
void flags(void) {
  long words[3] = {1, 2, 3}, wrong = 0;
#pragma omp target map(words, wrong)
  for (long wanted = 0; wanted < 0x1000; wanted++) {
    long got, status = 0x8d5;
    __asm__ volatile("lea -128(%%rsp), %%rsp; push %1; popf;"
                     "mov (%2), %0; mov %0, 8(%2);"
                     "pushf; pop %0; lea 128(%%rsp), %%rsp"
                     : "=&r"(got)
                     : "r"(wanted & status), "r"(words)
                     : "cc", "memory");
    wrong += (got & status) != (wanted & status);
  }
  CHECK_EQ(wrong, 0);
  CHECK_EQ(words[1], 1);
}

// The translation borrows these registers, and the stack below the red zone.
void registers_and_red_zone(void) {
  long words[3] = {0x0102, 20, 0}, sum = 0;
#pragma omp target map(words, sum)
  for (int i = 0; i < 100; i++) {
    long rcx = (long)words, rax = 0, rsi = 1, rdi = 4000, kept;
    __asm__ volatile("lea -256(%%rsp), %%rsp; movq $50000, -8(%%rsp); movq $600000, -128(%%rsp);"
                     "movb 1(%%rcx), %%ah; add (%%rcx,%%rsi,8), %%rdi; mov (%%rcx), %%rcx;"
                     "mov -8(%%rsp), %4; add -128(%%rsp), %4; lea 256(%%rsp), %%rsp"
                     : "+c"(rcx), "+a"(rax), "+S"(rsi), "+D"(rdi), "=&r"(kept)
                     :
                     : "cc", "memory");
    sum += rcx + rax + rsi + rdi + kept;
  }
  CHECK_EQ(sum, 100 * (0x0102 + 0x0100 + 1 + 4020 + 650000));
}

struct __attribute__((packed)) record {
  char tag;
  short count;
  long double weight;
  double values[5];
};

// Constants, calls, a table of jumps, and unaligned accesses of many widths that cross pages.
static void calculate(struct record *records, int n) {
  for (int i = 0; i < n; i++) {
    struct record *it = &records[i];
    it->tag = i % 7, it->count = i, it->weight = i / 3.0L;
    for (int j = 0; j < 5; j++)
      it->values[j] = 0.25 * i + j;
  }
  for (int i = 1; i < n; i++) {
    struct record *it = &records[i];
    switch (it->tag) {
    case 0: it->values[0] += floor(it[-1].values[1] / 3); break;
    case 1: it->weight += it[-1].weight; break;
    case 2: it->count ^= it[-1].count; break;
    case 3: *it = it[-1]; break;
    case 4: it->values[4] = fmod(it->values[3], 1.5); break;
    }
  }
}

void many_instructions(void) {
  int n = small;
  struct record *device = calloc(n, sizeof *device), *host = calloc(n, sizeof *host);
#pragma omp target map(device[0 : n])
  calculate(device, n);
  calculate(host, n);
  for (int i = 0; i < n; i++) {
    CHECK(device[i].tag == host[i].tag && device[i].count == host[i].count);
    CHECK(device[i].weight == host[i].weight);
    CHECK(memcmp(device[i].values, host[i].values, sizeof host->values) == 0);
  }
  free(device), free(host);
}

void atomics(void) {
  int bins[5] = {0};
#pragma omp target parallel for num_threads(4) map(bins)
  for (int i = 0; i < 500000; i++)
#pragma omp atomic
    bins[i % 5]++;
  for (int i = 0; i < 5; i++)
    CHECK_EQ(bins[i], 100000);
}

// Each mistake below follows many harmless accesses by the same instruction.
void edges(void) {
  int n = small;
  volatile char *p = calloc(n + 32, 1);
#pragma omp target map(p[8 : n])
  for (int i = 8; i <= 8 + n - 3; i++)
    *(volatile int *)&p[i]; // FINDS: out-of-bounds
#pragma omp target map(p[8 : n])
  for (int i = 8; i <= 8 + n - 3; i++)
    *(volatile int *)&p[i] = 0; // FINDS: out-of-bounds
#pragma omp target map(p[8 : n])
  for (int i = 8 + n - 4; i >= 7; i--)
    *(volatile int *)&p[i] = 0; // FINDS: out-of-bounds
  free((char *)p);
}

// A fault for each access would use up the launch's steps long before this cell.
void one_unwritten_cell(void) {
  int n = large;
  volatile double *p = malloc(n * sizeof *p);
  double sum = 0;
#pragma omp target map(alloc : p[0 : n]) map(sum)
  {
    for (int i = 0; i < n; i++)
      if (i != 15000)
        p[i] = i;
    for (int i = 14000; i < 16000; i++)
      sum += p[i]; // FINDS: uninitialized
  }
  free((double *)p);
}

// Values cannot show that the first kernel has written these cells, so its writes must be seen.
void overwritten_with_the_old_value(void) {
  int n = small;
  volatile double *p = calloc(n, sizeof *p);
  double sum = 0;
#pragma omp target data map(to : p[0 : n])
  {
    for (int i = 0; i < n; i++)
      p[i] = 1;
#pragma omp target map(sum)
    {
      for (int i = 0; i < n - 1; i++)
        p[i] = 0;
      sum += p[n - 1]; // FINDS: stale-copy
    }
#pragma omp target map(sum)
    for (int i = 0; i < n - 1; i++)
      sum += p[i];
  }
  free((double *)p);
}

// The first read is harmless, and must not end the watch on the other unwritten cell.
void two_unwritten_cells(void) {
  int n = small;
  volatile double *p = malloc(n * sizeof *p);
  double sum = 0;
#pragma omp target map(alloc : p[0 : n]) map(sum)
  {
    for (int i = 0; i < n; i++)
      if (i != 10 && i != 200)
        p[i] = i;
    p[11] = p[10];
    sum += 2 * p[200]; // FINDS: uninitialized
  }
  free((double *)p);
}

// Neither a loop with a call nor many sweeps may spend the launch's steps on pages that are all written.
void written_pages_are_busy(void) {
  int rows = 60, n = 512;
  volatile double *p = aligned_alloc(4096, rows * n * sizeof *p);
  double sum = 0;
#pragma omp target map(alloc : p[0 : rows * n]) map(sum)
  {
    for (int row = 0; row < rows; row++) {
      for (int i = 0; i < n - (row == rows - 2); i++)
        p[row * n + i] = i;
      for (int i = 0; i < (row == 1 ? 30000 : 0); i++)
        sum += sin(p[n + 2 * i % n]);
      for (int i = 0; i < 20 * n; i++)
        sum += p[row * n + i % n]; // FINDS: uninitialized
    }
  }
  free((double *)p);
}

// Far into an unwritten array, the first access to each page is still checked.
void one_unwritten_page(void) {
  int pages = 1000, n = 512;
  volatile double *p = aligned_alloc(4096, pages * n * sizeof *p);
  double sum = 0;
#pragma omp target map(alloc : p[0 : pages * n]) map(sum)
  {
    for (int i = 0; i < pages * n; i++)
      if (i / n != 900)
        p[i] = i;
    sum += p[900 * n]; // FINDS: uninitialized
  }
  free((double *)p);
}

#pragma omp declare target
double three_pages[3 * 512] __attribute__((aligned(4096)));
#pragma omp end declare target

// Only the middle page is watched, and a store lies across each of its ends.
void across_a_variables_pages(void) {
  typedef double pair __attribute__((vector_size(16), aligned(8)));
  double last = 0;
  for (int i = 512; i < 1024; i++)
    three_pages[i] = 1.1;
#pragma omp target map(last)
  {
    for (int i = 1023; i > 0; i -= 2)
      *(volatile pair *)&three_pages[i] = (pair){i, i + 1};
    last = ((volatile double *)three_pages)[1024];
  }
  CHECK(last == 1024);
#pragma omp target update from(three_pages)
}

// A failed `CHECK` ends the program before this.
void last(void) { puts("all cases have run"); }

MAIN(CASE(flags), CASE(registers_and_red_zone), CASE(many_instructions), CASE(atomics), CASE(edges),
     CASE(one_unwritten_cell), CASE(overwritten_with_the_old_value), CASE(two_unwritten_cells),
     CASE(written_pages_are_busy), CASE(one_unwritten_page), CASE(across_a_variables_pages),
     CASE(last))
