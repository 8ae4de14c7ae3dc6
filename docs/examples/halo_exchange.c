// Heat flows round a ring. Each MPI rank keeps its part of the ring on a device, and at each step
// trades only its two end cells with its neighbours.
#include <math.h>
#include <mpi.h>
#include <omp.h>
#include <stdio.h>

enum { CELLS = 1000, STEPS = 20 };

// Cells 1 to CELLS are this rank's. The outer two are the halo: copies of the neighbours' ends.
static double heat[CELLS + 2], next[CELLS + 2];

static int rank, ranks;

// Every rank uses one device, and so the others are never initialised in its process.
static void choose_device(void) {
  MPI_Comm machine;
  int local_rank;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
  MPI_Comm_rank(machine, &local_rank);
  MPI_Comm_free(&machine);
  if (omp_get_num_devices() > 0)
    omp_set_default_device(local_rank % omp_get_num_devices());
}

static void shift(double *send, int to, double *receive, int from) {
  MPI_Sendrecv(send, 1, MPI_DOUBLE, to, 0, receive, 1, MPI_DOUBLE, from, 0, MPI_COMM_WORLD,
               MPI_STATUS_IGNORE);
}

static void exchange_halo(void) {
  int left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks;
#pragma omp target update from(heat[1:1])
#pragma omp target update from(heat[CELLS:1])
  shift(&heat[1], left, &heat[CELLS + 1], right);
  shift(&heat[CELLS], right, &heat[0], left);
#pragma omp target update to(heat[0:1])
#pragma omp target update to(heat[CELLS + 1:1])
}

static void diffuse(void) {
#pragma omp target teams distribute parallel for
  for (int i = 1; i <= CELLS; i++)
    next[i] = (heat[i - 1] + 2 * heat[i] + heat[i + 1]) / 4;
#pragma omp target teams distribute parallel for
  for (int i = 1; i <= CELLS; i++)
    heat[i] = next[i];
}

// A sine wave keeps its shape and fades at a known rate.
static double exact(int cell, int steps) {
  double angle = 2 * M_PI * 101 / (ranks * CELLS);
  return sin(angle * (rank * CELLS + cell)) * pow((1 + cos(angle)) / 2, steps);
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  choose_device();

  int on_host = 1;
#pragma omp target map(from : on_host)
  on_host = omp_is_initial_device();

  for (int i = 1; i <= CELLS; i++)
    heat[i] = exact(i, 0);
#pragma omp target data map(tofrom : heat) map(alloc : next)
  for (int step = 0; step < STEPS; step++) {
    exchange_halo();
    diffuse();
  }

  int wrong = 0;
  for (int i = 1; i <= CELLS; i++)
    wrong += !(fabs(heat[i] - exact(i, STEPS)) < 1e-9);
  printf("rank %d ran on %s %d of %d: %d cells are wrong\n", rank,
         on_host ? "the host, as device" : "device", omp_get_default_device(),
         omp_get_num_devices(), wrong);
  MPI_Finalize();
  return on_host || wrong;
}
