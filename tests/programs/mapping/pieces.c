// Objects that are mapped piece by piece.
// RUN: pieces
// RUN: LIBOMPTARGET_MEMORY_MANAGER_THRESHOLD=0 pieces
// LLVM-DIFFERS: it leaves a member's pointer mapped, and ignores a mapper in a strided update
#include "check.h"

// The implicit map of the whole array finds the first of its mapped sections.
static void an_implicit_map_takes_the_first_piece(void) {
  static int values[100] = {[10] = 1};
  int seen = 0;
#pragma omp target enter data map(to : values[10 : 10])
#pragma omp target enter data map(to : values[60 : 10])
#pragma omp target map(from : seen)
  seen = values[10];
#pragma omp target exit data map(release : values[10 : 10])
#pragma omp target exit data map(release : values[60 : 10])
  CHECK(seen == 1 && !is_present(&values[10]) && !is_present(&values[60]));
}

static void members_entered_apart_leave_together(void) {
  int x[4] = {0}, y[4] = {0}, z[4] = {0};
  struct {
    int *a, *between, *b;
  } s = {x, y, z};
#pragma omp target enter data map(to : s.a[0 : 4])
#pragma omp target enter data map(to : s.between[0 : 4])
#pragma omp target enter data map(to : s.b[0 : 4])
  int between_was_present = is_present(&s.between);
#pragma omp target exit data map(from : s.a[0 : 4], s.b[0 : 4])
  CHECK(!is_present(x) && !is_present(z) && !is_present(&s.a) && !is_present(&s.b));
  CHECK(is_present(y) && is_present(&s.between) == between_was_present);
#pragma omp target exit data map(release : s.between[0 : 4])
}

static void members_of_a_nested_struct_share_a_mapping(void) {
  struct {
    int before;
    struct {
      int x, y, z;
    } p;
  } q = {0, {1, 2, 3}};
#pragma omp target map(to : q.p.y, q.p.x) map(tofrom : q.p.z)
  q.p.z += 10 * q.p.y + 100 * q.p.x;
  CHECK(q.p.z == 123 && !is_present(&q.p.x) && !is_present(&q.p.y) && !is_present(&q.p.z));
}

// Sections that have come and gone between a pointer and its data do not hide that data.
static void a_base_pointer_finds_its_section(void) {
  int *base = calloc(2000, sizeof *base), *other = base + 1, seen = 0;
  for (int i = 1; i < 200; i++) {
#pragma omp target data map(to : other[i : 1])
    {}
  }
  base[1000] = 7;
#pragma omp target data map(to : base[1000 : 10])
  {
    base[1000] = 0;
#pragma omp target map(from : seen)
    seen = base[1000];
  }
  CHECK_EQ(seen, 7);
  free(base);
}

struct cell {
  int *value;
};
#pragma omp declare mapper(struct cell c) map(c, c.value[0 : 1])

static void a_column_of_structs_runs_their_mapper(void) {
  static int values[3][2];
  static struct cell cells[3][2];
  for (int i = 0; i < 6; i++)
    cells[i / 2][i % 2].value = &values[i / 2][i % 2];
  struct cell *all = cells[0];
#pragma omp target data map(to : all[0 : 6])
  {
#pragma omp target
    for (int i = 0; i < 6; i++)
      *all[i].value = 1;
#pragma omp target update from(cells[0 : 3][1 : 1])
  }
  for (int i = 0; i < 6; i++)
    CHECK(values[i / 2][i % 2] == i % 2 && cells[i / 2][i % 2].value == &values[i / 2][i % 2]);
}

int main(void) {
  an_implicit_map_takes_the_first_piece();
  members_entered_apart_leave_together();
  members_of_a_nested_struct_share_a_mapping();
  a_base_pointer_finds_its_section();
  a_column_of_structs_runs_their_mapper();
}
