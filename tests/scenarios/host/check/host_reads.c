// The host reads data that is newer on the device. A comment marks each line that must be reported.
#include "cases.h"
#include "check.h"
#include <fcntl.h>
#include <omp.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

volatile int small = 10;
volatile double sink;

// Maps an array, and changes all of it on the device.
static double *changed(int n) {
  double *p = calloc(n, sizeof *p);
#pragma omp target enter data map(to : p[0 : n])
#pragma omp target
  for (int i = 0; i < n; i++)
    p[i] = 1.0 / (i + 3);
  return p;
}

static void end(double *p, int n) {
#pragma omp target exit data map(from : p[0 : n])
  CHECK(p[n - 1] == 1.0 / (n + 2));
  free(p);
}

void own_reads(void) {
  int n = 10000 * small;
  double *p = changed(n), sum = 0;
  sink = p[n / 2]; // FINDS: stale-host
  sink = ((volatile double *)p)[n / 2]; // FINDS: stale-host
  for (int i = 0; i < n; i++)
    sum += p[i]; // FINDS: stale-host
  sink = sum;
  end(p, n);
}

void to_the_byte(void) {
  static volatile char bytes[64];
#pragma omp target data map(tofrom : bytes)
  {
#pragma omp target
    bytes[20] = bytes[21] = bytes[22] = 1;
#pragma omp target update from(bytes[20 : 1])
    bytes[22] = 1;
    sink = bytes[19] + bytes[20] + bytes[22] + bytes[23];
    sink = bytes[21]; // FINDS: stale-host
  }
}

void halos_share_pages_with_stale_data(void) {
  int n = 1000 * small;
  double *p = changed(n);
#pragma omp target update from(p[1 : 1])
#pragma omp target update from(p[n - 2 : 1])
  p[0] = p[n - 2];
  sink = p[0] + p[1];
  sink = p[2]; // FINDS: stale-host
  end(p, n);
}

void on_the_stack(void) {
  double residual = 1, cells[4] = {0};
#pragma omp target data map(tofrom : residual, cells)
  {
#pragma omp target map(tofrom : residual)
    residual = 0.1, cells[2] = 0.1;
    sink = residual; // FINDS: stale-host
    sink = cells[small - 9];
    sink = cells[small - 8]; // FINDS: stale-host
  }
}

int counter;
#pragma omp declare target(counter)

void in_a_variable(void) {
#pragma omp target
  counter++;
  sink = counter; // FINDS: stale-host
#pragma omp target update from(counter)
  sink = counter;
}

void never_copied_in(void) {
  int n = 1000 * small;
  double *p = calloc(n, sizeof *p);
#pragma omp target data map(alloc : p[0 : n])
  {
#pragma omp target
    p[7] = 0.1;
    sink = p[6];
    sink = p[7]; // FINDS: stale-host
  }
  free(p);
}

void by_the_c_library(void) {
  int n = 10000 * small;
  double *p = changed(n), *copy = malloc(n * sizeof *p);
  FILE *file = fopen("/dev/null", "w");
  memcpy(copy, p, small + 2); // FINDS: stale-host
  sink = *copy;
  fwrite(p + 100, sizeof *p, small, file); // FINDS: stale-host
  memcpy(copy, p + 1000, 1000 * small); // FINDS: stale-host
  sink = *copy;
  fclose(file), free(copy), end(p, n);
}

void by_system_calls(void) {
  int n = 1000 * small, ends[2];
  double *p = changed(n);
  CHECK(pipe(ends) == 0);
#pragma omp target update from(p[0 : 4])
  CHECK_EQ(write(ends[1], p, 32), 32);
  ssize_t written = write(ends[1], p, 33); // FINDS: stale-host
  struct iovec parts[] = {{p, 8}, {p + 5000, 8}};
  written += writev(ends[1], parts, 2); // FINDS: stale-host
  CHECK_EQ(written, 49);
  close(ends[0]), close(ends[1]), end(p, n);
}

static void *read_one(void *p) {
  sink = *(double *)p; // FINDS: stale-host
  return NULL;
}

void by_other_threads_and_processes(void) {
  int n = 1000 * small;
  double *p = changed(n);
  pthread_t thread;
  pthread_create(&thread, NULL, read_one, p + 1);
  pthread_join(thread, NULL);
  if (fork() == 0) {
    sink = p[2]; // FINDS: stale-host
    _exit(0);
  }
  wait(NULL);
  end(p, n);
}

void only_once_and_late(void) {
  int n = 1000 * small;
  double *p = calloc(n, sizeof *p);
#pragma omp target data map(tofrom : p[0 : n])
  for (int step = 0; step < 400; step++) {
#pragma omp target
    p[n / 2] += 1;
    if (step == 333)
      sink = p[n / 2]; // FINDS: stale-host
  }
  free(p);
}

// The halo uses up the budget for watching this array, long before the checkpoint.
void in_a_late_checkpoint(void) {
  int row = 20 * small, n = row * row;
  double *p = calloc(n, sizeof *p);
  FILE *file = fopen("/dev/null", "w");
#pragma omp target data map(tofrom : p[0 : n])
  for (int step = 0; step < 300; step++) {
#pragma omp target
    for (int i = 0; i < n; i++)
      p[i] += 1.1;
#pragma omp target update from(p[row : row])
    memcpy(p + n - row, p + row, row * sizeof *p);
#pragma omp target update to(p[n - row : row])
    if (step == 280)
      fwrite(p, sizeof *p, n, file); // FINDS: stale-host
  }
  fclose(file), free(p);
}

void fetched_from_each_device_in_turn(void) {
  int n = small;
  double *p = calloc(n, sizeof *p);
  for (int device = 0; device < 2; device++) {
#pragma omp target enter data map(to : p[0 : n]) device(device)
#pragma omp target device(device)
    p[0] += device;
  }
  for (int device = 0; device < 2; device++) {
#pragma omp target exit data map(from : p[0 : n]) device(device)
    CHECK(p[0] == device);
  }
  free(p);
}

void copied_to_other_places(void) {
  int n = 1000 * small, device = omp_get_default_device(), host = omp_get_initial_device();
  double *p = calloc(n, sizeof *p), *other = omp_target_alloc(n * sizeof *p, device), first;
#pragma omp target data map(to : p[0 : n])
  {
    p[3] = 1;
#pragma omp target
    p[0] = p[1] = 0.1;
    omp_target_memcpy(other, omp_get_mapped_ptr(p, device), n * sizeof *p, 0, 0, device, device);
    omp_target_memcpy(&first, omp_get_mapped_ptr(p, device), sizeof *p, 0, 0, host, device);
    sink = p[3];
    sink = p[0]; // FINDS: stale-host
    sink = p[1]; // FINDS: stale-host
  }
  omp_target_free(other, device), free(p);
}

// The host must keep its own pointer, so it neither reads a stale one nor loses a result.
void attached_by_hand(void) {
  int n = small;
  struct {
    double *volatile values;
    volatile long count;
  } *list = calloc(1, sizeof *list);
  double *values = list->values = calloc(n, sizeof *values);
#pragma omp target data map(to : list[0 : 1], values[0 : n])
  {
#pragma omp target
    list->values = values, list->count = n;
    CHECK(list->values == values);
    sink = list->count; // FINDS: stale-host
#pragma omp target update from(list->count)
  }
  free(values), free(list);
}

// The last two use up the budget for watching.
MAIN(CASE(own_reads), CASE(to_the_byte), CASE(halos_share_pages_with_stale_data),
     CASE(on_the_stack), CASE(in_a_variable), CASE(never_copied_in), CASE(by_the_c_library),
     CASE(by_system_calls), CASE(by_other_threads_and_processes),
     CASE(fetched_from_each_device_in_turn), CASE(copied_to_other_places), CASE(attached_by_hand),
     CASE(only_once_and_late), CASE(in_a_late_checkpoint))
