// MPI calls with mapped data and device memory. A comment marks each line that must be reported.
#include "check.h"
#include <mpi.h>
#include <stdlib.h>

// So long that the receiver may fetch a message from the sender's memory by itself.
enum { N = 20000 };
static double *out, *in;
static int me, ranks, next, last;

static void fill(void) {
  int value = me + 1;
#pragma omp target map(out[0 : N])
  for (int i = 0; i < N; i++)
    out[i] = value + 0.1;
}

static double on_device(int i) {
  double value;
#pragma omp target map(in[0 : N]) map(from : value)
  value = in[i] * 2;
  return value / 2;
}

static void device_buffers(void) {
  double *s = out, *r = in;
  MPI_Request requests[2];
  MPI_Datatype column;
  MPI_Type_vector(2, 1, N - 1, MPI_DOUBLE, &column);
  MPI_Type_commit(&column);
#pragma omp target data use_device_ptr(s, r)
  {
    MPI_Send(s, N, MPI_DOUBLE, MPI_PROC_NULL, 0, MPI_COMM_WORLD);
    MPI_Allgather(s, 1, MPI_DOUBLE, r, 1, MPI_DOUBLE, MPI_COMM_WORLD); // FINDS: uninitialized
    fill();
    MPI_Irecv(r, N, MPI_DOUBLE, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Isend(s, N, MPI_DOUBLE, next, 0, MPI_COMM_WORLD, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    CHECK(on_device(N - 1) == last + 1 + 0.1);
    MPI_Allreduce(MPI_IN_PLACE, r, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    CHECK(on_device(0) == ranks + 0.1);
    MPI_Bcast(r, 1, column, 0, MPI_COMM_WORLD);
    CHECK(on_device(N - 1) == ranks + 0.1);
    CHECK(in[5] == 0); // FINDS: stale-host
  }
}

// A kernel's writes are seen beside a receive that is open, and where a blocking one has been.
static void sent_during_kernel(void) {
  double *p = calloc(4, sizeof *p), *halo, sum;
  MPI_Request request;
#pragma omp target data map(tofrom : p[0 : 4])
  {
#pragma omp target data use_device_ptr(p)
    halo = p;
    MPI_Allreduce(MPI_IN_PLACE, halo, 4, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    MPI_Irecv(halo, 1, MPI_DOUBLE, last, 0, MPI_COMM_WORLD, &request);
#pragma omp target nowait
    p[3] = 1;
    MPI_Send(halo + 2, 1, MPI_DOUBLE, next, 0, MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Allreduce(halo + 3, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD); // FINDS: nowait-race
#pragma omp taskwait
  }
  free(p);
}

static void host_buffers(void) {
  MPI_Request request;
  MPI_Irecv(in, N, MPI_DOUBLE, last, 0, MPI_COMM_WORLD, &request);
  MPI_Send(out, N, MPI_DOUBLE, next, 0, MPI_COMM_WORLD); // FINDS: stale-host
  MPI_Wait(&request, MPI_STATUS_IGNORE);
#pragma omp target update from(out[0 : N / 2])
#pragma omp target update to(in[0 : N]) nowait
  MPI_Irecv(in, N, MPI_DOUBLE, last, 0, MPI_COMM_WORLD, &request); // FINDS: nowait-race
  MPI_Send(out, N / 2, MPI_DOUBLE, next, 0, MPI_COMM_WORLD);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  CHECK(in[N / 2 - 1] == last + 1 + 0.1);
#pragma omp taskwait
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &me);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  next = (me + 1) % ranks, last = (me + ranks - 1) % ranks;
  double *s = out = calloc(N, sizeof *out), *r = in = calloc(N, sizeof *in);
#pragma omp target data map(alloc : s[0 : N], r[0 : N])
  if (argc > 1) {
#pragma omp target data use_device_ptr(r)
    MPI_Bcast(r + 1, N, MPI_DOUBLE, 0, MPI_COMM_WORLD);
  } else {
    device_buffers();
    sent_during_kernel();
    host_buffers();
  }
  MPI_Finalize();
}
