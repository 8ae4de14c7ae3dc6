// The _async routines return at once, and run in the order that their depend objects give.
// COMPILERS: clang-19 clang-22
// FLAGS: -fopenmp-version=51
// LLVM-DIFFERS: it reads the arrays of a rectangular copy after the routine has returned
// RUN:
// RUN: LIBOMP_USE_HIDDEN_HELPER_TASK=0
// RUN: errors
// STDERR: omp_target_memcpy_async failed: there is no device 99
// STDERR: omp_target_memcpy_async failed: the list of depend objects is null
// STDERR: omp_target_memcpy_rect_async failed: it supports 1 to
// STDERR: omp_target_memset_async failed: a pointer is null
#include "check.h"

// clang 19's header lacks it.
void *omp_target_memset_async(void *, int, size_t, int, int, omp_depend_t *);

static void check_errors(int *buffer, int device, int host) {
  int value = 0;
  size_t one[] = {1}, zero[] = {0};
  CHECK(omp_target_memcpy_async(buffer, &value, 4, 0, 0, 99, host, 0, NULL) != 0);
  CHECK(omp_target_memcpy_async(buffer, &value, 4, 0, 0, device, host, 1, NULL) != 0);
  CHECK(omp_target_memcpy_rect_async(buffer, &value, 4, 0, one, zero, zero, one, one, device, host,
                                     0, NULL) != 0);
  CHECK(omp_target_memset_async(NULL, 0, 4, device, 0, NULL) == NULL);
}

static void check_chain(int *buffer, int device, int host) {
  int source[2][2] = {{0}}, result[4][4] = {{0}}, order;
  omp_depend_t in_order;
#pragma omp depobj(in_order) depend(inout : order)

  // Nothing in the chain may start before this event.
  omp_event_handle_t gate;
#pragma omp task detach(gate) depend(out : order)
  {
  }

  size_t volume[] = {2, 2}, offsets[] = {1, 1}, origin[] = {0, 0}, large[] = {4, 4};
  CHECK(omp_target_memset_async(buffer, 0xff, sizeof result, device, 1, &in_order) == buffer);
  CHECK_EQ(omp_target_memcpy_rect_async(buffer, source, sizeof(int), 2, volume, offsets, origin,
                                        large, volume, device, host, 1, &in_order),
           0);
  volume[0] = offsets[1] = large[1] = 0;
#pragma omp target nowait is_device_ptr(buffer) depend(inout : order)
  buffer[0] = buffer[5] + buffer[10];
  CHECK_EQ(omp_target_memcpy_async(result, buffer, sizeof result, 0, 0, host, device, 1, &in_order),
           0);

  CHECK_EQ(result[3][3], 0);
  source[0][0] = 3;
  source[1][1] = 4;
  omp_fulfill_event(gate);
#pragma omp taskwait depend(in : order)
  CHECK(result[1][1] == 3 && result[1][2] == 0 && result[2][2] == 4 && result[3][3] == -1);
  CHECK_EQ(result[0][0], 7);
#pragma omp depobj(in_order) destroy

  CHECK_EQ(omp_target_memcpy_async(&order, buffer, 4, 0, 20, host, device, 0, NULL), 0);
#pragma omp taskwait
  CHECK_EQ(order, 3);
}

int main(int argc, char **argv) {
  int device = omp_get_default_device(), host = omp_get_initial_device();
  int *buffer = omp_target_alloc(16 * sizeof(int), device);
  if (is_case(argc, argv, "errors"))
    check_errors(buffer, device, host);
  CHECK(omp_target_memcpy_rect_async(NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, device, host,
                                     0, NULL) >= 3);
#pragma omp parallel num_threads(2)
#pragma omp single
  check_chain(buffer, device, host);
  omp_target_free(buffer, device);
}
