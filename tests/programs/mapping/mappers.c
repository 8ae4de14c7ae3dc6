// User-defined mappers: alone, named, nested, and over arrays of any length.
// LLVM-DIFFERS: it leaks the structs, copies them back early, and corrupts elements past 21,845
// RUN:
// RUN: many
// NOT-CHECKED: it takes long, and a scenario has as many mappings
#include "check.h"

typedef struct {
  int length;
  int *data;
} vector;
#pragma omp declare mapper(vector v) map(v, v.data[0 : v.length])
#pragma omp declare mapper(input : vector v) map(to : v, v.data[0 : v.length])

typedef struct {
  int count;
  vector *rows;
  vector totals;
} matrix;
#pragma omp declare mapper(matrix m) map(m.count, m.rows, m.rows[0 : m.count], m.totals)

static vector new_vector(int length, int value) {
  vector v = {length, malloc(length * sizeof(int))};
  for (int i = 0; i < length; i++)
    v.data[i] = value;
  return v;
}

// Row `i` holds `i`, twice.
static vector *new_rows(int count) {
  vector *rows = malloc(count * sizeof(vector));
  for (int i = 0; i < count; i++)
    rows[i] = new_vector(2, i);
  return rows;
}

static void check_and_free_rows(vector *rows, int count, int added) {
  for (int i = 0; i < count; i++) {
    CHECK_EQ(rows[i].data[1], i + added);
    CHECK(!is_present(&rows[i]) && !is_present(rows[i].data));
    free(rows[i].data);
  }
  free(rows);
}

static void default_and_named_mappers(void) {
  vector in = new_vector(3, 5), out = new_vector(3, 0);
#pragma omp target map(mapper(input), tofrom : in) map(tofrom : out)
  {
    out.data[2] = in.data[2];
    in.data[2] = -1;
  }
  CHECK_EQ(out.data[2], 5);
  CHECK_EQ(in.data[2], 5);
  CHECK(!is_present(&out) && !is_present(out.data) && !is_present(in.data));
}

static void updates_use_the_mapper(void) {
  vector v = new_vector(2, 1);
  int *data = v.data;
#pragma omp target enter data map(to : v)
  data[0] = 7;
#pragma omp target update to(v)
#pragma omp target
  v.data[1] += v.data[0];
  CHECK_EQ(data[1], 1);
#pragma omp target update from(v)
  CHECK(v.data == data && data[1] == 8);
#pragma omp target exit data map(delete : v)
  CHECK(!is_present(&v) && !is_present(data));
}

static void modifiers_reach_the_members(void) {
  vector v = new_vector(1, 1);
#pragma omp target enter data map(to : v)
#pragma omp target enter data map(to : v)
  v.data[0] = 5;
#pragma omp target map(always, tofrom : v)
  v.data[0]++;
  CHECK_EQ(v.data[0], 6);
#pragma omp target exit data map(delete : v)
  CHECK(!is_present(&v) && !is_present(v.data));
}

static void array_of_structs(int count) {
  vector *rows = new_rows(count);
#pragma omp target map(tofrom : rows[0 : count])
  for (int i = 0; i < count; i++)
    rows[i].data[1] += rows[i].length;
  check_and_free_rows(rows, count, 2);
}

static void nested_mappers(int matrices, int rows) {
  matrix *all = malloc(matrices * sizeof(matrix));
  for (int i = 0; i < matrices; i++)
    all[i] = (matrix){rows, new_rows(rows), new_vector(1, 0)};
#pragma omp target map(tofrom : all[0 : matrices])
  for (int i = 0; i < matrices; i++)
    for (int row = 0; row < all[i].count; row++) {
      all[i].rows[row].data[1]++;
      all[i].totals.data[0]++;
    }
  for (int i = 0; i < matrices; i++) {
    CHECK_EQ(all[i].totals.data[0], rows);
    CHECK(!is_present(&all[i]) && !is_present(all[i].totals.data));
    check_and_free_rows(all[i].rows, rows, 1);
  }
}

static void array_stays_until_its_last_reference_ends(void) {
  vector *rows = new_rows(3);
#pragma omp target enter data map(to : rows[0 : 3])
  for (int round = 0; round < 2; round++) {
#pragma omp target map(tofrom : rows[0 : 3])
    for (int i = 0; i < 3; i++)
      rows[i].data[1] += 10;
    for (int i = 0; i < 3; i++)
      CHECK(rows[i].data[1] == i && is_present(&rows[i]) && is_present(rows[i].data));
  }
#pragma omp target exit data map(from : rows[0 : 3])
  check_and_free_rows(rows, 3, 20);
}

static void elements_share_a_pointee(void) {
  int shared = 0;
  vector views[3] = {{1, &shared}, {1, &shared}, {0, NULL}};
#pragma omp target map(tofrom : views[0 : 3])
  {
    views[0].data[0]++;
    views[1].data[0]++;
  }
  CHECK_EQ(shared, 2);
  CHECK(!is_present(&shared) && !is_present(views) && views[2].data == NULL);
}

int main(int argc, char **argv) {
  if (is_case(argc, argv, "many")) {
    array_of_structs(100000);
    nested_mappers(1, 100000);
    nested_mappers(25000, 2);
  } else {
    default_and_named_mappers();
    updates_use_the_mapper();
    modifiers_reach_the_members();
    array_of_structs(1);
    array_of_structs(5);
    nested_mappers(1, 1);
    nested_mappers(3, 4);
    array_stays_until_its_last_reference_ends();
    elements_share_a_pointee();
  }
}
