// An update with a stride moves the elements that it names, and no others.
// LLVM-DIFFERS: it multiplies a section's lower bound by its stride
#include "check.h"

enum { PLANES = 4, ROWS = 6, COLUMNS = 8, CELLS = PLANES * ROWS * COLUMNS };

typedef struct {
  int first, count, stride;
} section;

static double cube[PLANES][ROWS][COLUMNS], *const cells = &cube[0][0][0];

static int selects(section s, int index) {
  int distance = index - s.first;
  return distance >= 0 && distance % s.stride == 0 && distance / s.stride < s.count;
}

// Leaves ones on the device and zeros on the host.
static void reset(void) {
#pragma omp target
  for (int i = 0; i < CELLS; i++)
    (&cube[0][0][0])[i] = 1;
  memset(cube, 0, sizeof cube);
}

static void check_ones_at(section planes, section rows, section columns) {
  for (int i = 0; i < CELLS; i++) {
    int plane = i / (ROWS * COLUMNS), row = i / COLUMNS % ROWS, column = i % COLUMNS;
    CHECK_EQ(cells[i], selects(planes, plane) && selects(rows, row) && selects(columns, column));
  }
}

static void blocks_from_device(void) {
  reset();
#pragma omp target update from(cube[0 : 2 : 2][0 : 2 : 3][0 : 4 : 2])
  check_ones_at((section){0, 2, 2}, (section){0, 2, 3}, (section){0, 4, 2});
  reset();
#pragma omp target update from(cube[1 : 3 : 1][2 : 2 : 1][1 : 3 : 3])
  check_ones_at((section){1, 3, 1}, (section){2, 2, 1}, (section){1, 3, 3});
#if __clang_major__ >= 23
  // Earlier releases do not say where an outer dimension with a stride starts.
  reset();
#pragma omp target update from(cube[1 : 2 : 2][1 : 2 : 2][1 : 2 : 2])
  check_ones_at((section){1, 2, 2}, (section){1, 2, 2}, (section){1, 2, 2});
#endif
}

static void column_to_device(void) {
  reset();
#pragma omp target update to(cube[0 : PLANES][0 : ROWS][3 : 2 : 4])
#pragma omp target update from(cube)
  for (int i = 0; i < CELLS; i++)
    CHECK_EQ(cells[i], i % COLUMNS != 3 && i % COLUMNS != 7);
}

// clang 19 passes these sections as if they were contiguous.
#if __clang_major__ >= 22
// With lengths that are not constants, clang 22 does not pass the number of dimensions.
static void variable_block_from_device(int first, int rows, int columns) {
  reset();
#pragma omp target update from(cube[1 : 2 : 1][first : rows : 1][first : columns : 2])
  check_ones_at((section){1, 2, 1}, (section){first, rows, 1}, (section){first, columns, 2});
}

static void one_dimension(int length) {
  int w[10] = {0}, v[10] = {0};
#pragma omp target data map(alloc : w, v)
  {
#pragma omp target
    for (int i = 0; i < 10; i++)
      w[i] = v[i] = 1;
#pragma omp target update from(w[1 : 4 : 2], v[2 : length : 3])
  }
  for (int i = 0; i < 10; i++) {
    CHECK_EQ(w[i], selects((section){1, 4, 2}, i));
    CHECK_EQ(v[i], selects((section){2, length, 3}, i));
  }
}
#else
static void variable_block_from_device(int first, int rows, int columns) {}
static void one_dimension(int length) {}
#endif

int main(void) {
#pragma omp target data map(alloc : cube)
  {
    blocks_from_device();
    column_to_device();
    for (int i = 0; i < 2 * 3 * 4; i++)
      variable_block_from_device(i % 2, i / 2 % 3, i / 6);
  }
  for (int length = 0; length <= 3; length++)
    one_dimension(length);
}
