// Pointers are attached to their pointees on the device, and keep their values on the host.
// RUN:
// RUN: strict
// LLVM-DIFFERS: it restores a stale host pointer; 19 leaks a table and nulls an unmapped pointer
#include "check.h"

struct vector {
  int length;
  int *data;
};

struct node {
  int value;
  struct node *next;
};

#pragma omp declare target
int *global_pointer;
#pragma omp end declare target

static void copies_leave_attached_pointers_alone(void) {
  int data[4] = {1, 2, 3, 4};
  struct vector v = {0, data};
#pragma omp target data map(tofrom : v, v.data[0 : 4])
  {
    v.length = 4;
#pragma omp target update to(v)
#pragma omp target
    v.data[--v.length] = 40;
    CHECK_EQ(data[3], 4);
#pragma omp target update from(v)
    CHECK(v.data == data);
    CHECK_EQ(v.length, 3);
  }
  CHECK(v.data == data);
  CHECK_EQ(data[3], 40);
  CHECK(!is_present(&v) && !is_present(data));
}

static void section_keeps_its_offset(void) {
  int data[8] = {0};
  struct vector v = {8, data};
#pragma omp target map(to : v.length) map(tofrom : v.data[5 : 2])
  v.data[6] = v.length;
  CHECK_EQ(data[6], 8);
  CHECK(!is_present(&v.data) && !is_present(&data[5]));
}

static void pointer_is_attached_again_to_a_new_pointee(void) {
  int first[2] = {1, 1}, second[2] = {2, 2};
  struct vector v = {2, first};
#pragma omp target enter data map(to : v)
  for (int round = 0; round < 2; round++) {
    v.data = round ? second : first;
#pragma omp target enter data map(to : v.data[0 : 2])
#pragma omp target
    v.data[1] += 10;
#pragma omp target exit data map(from : v.data[0 : 2])
  }
#pragma omp target exit data map(from : v)
  CHECK(v.data == second);
  CHECK_EQ(first[1], 11);
  CHECK_EQ(second[1], 12);
  CHECK(!is_present(&v));
}

static void list_is_mapped_link_by_link(void) {
  struct node nodes[3] = {{1, &nodes[1]}, {2, &nodes[2]}, {3, NULL}}, *head = nodes;
#pragma omp target enter data map(to : head[0 : 1])
  for (struct node *node = head; node->next; node = node->next) {
#pragma omp target enter data map(to : node->next[0 : 1])
  }
  int sum = 0;
#pragma omp target map(tofrom : sum)
  for (struct node *node = head; node; node = node->next) {
    sum += node->value;
    node->value = 0;
  }
  CHECK_EQ(sum, 6);
  CHECK_EQ(nodes[2].value, 3);
  for (int i = 0; i < 3; i++) {
#pragma omp target exit data map(delete : head[i : 1])
  }
}

static void rows_are_attached_to_their_table(void) {
  int top[2] = {1, 2}, bottom[2] = {3, 4}, *rows[2] = {top, bottom}, **table = rows;
#pragma omp target data map(to : table[0 : 2])
#pragma omp target data map(tofrom : table[0][0 : 2])
#pragma omp target data map(tofrom : table[1][0 : 2])
#pragma omp target
  table[1][1] += table[0][1];
  CHECK_EQ(bottom[1], 6);
  CHECK(rows[0] == top && rows[1] == bottom);
  CHECK(!is_present(rows) && !is_present(top) && !is_present(bottom));
}

static void global_pointer_is_attached(void) {
  int data[2] = {1, 2};
  global_pointer = data;
#pragma omp target data map(tofrom : global_pointer[0 : 2])
#pragma omp target
  global_pointer[1] = 20;
  CHECK_EQ(data[1], 20);
  CHECK(global_pointer == data);
}

static void captured_pointer_is_translated(void) {
  int data[8] = {0}, *inside = &data[5], *base = data;
#pragma omp target data map(tofrom : base[4 : 4])
#pragma omp target
  {
    *inside = 5;
    base[6] = 6;
  }
  CHECK_EQ(data[5], 5);
  CHECK_EQ(data[6], 6);
}

static void device_addresses_are_handed_out(void) {
  int data[4] = {0}, *pointer = data, scalar = 0, device = omp_get_default_device();
#pragma omp target data map(tofrom : data, scalar)
  {
    void *device_data = omp_get_mapped_ptr(data, device);
    void *device_scalar = omp_get_mapped_ptr(&scalar, device);
#pragma omp target data use_device_ptr(pointer) use_device_addr(scalar)
    {
      CHECK(pointer == device_data && &scalar == device_scalar);
#pragma omp target is_device_ptr(pointer)
      pointer[1] = 1;
    }
#pragma omp target data use_device_addr(data)
    {
      CHECK(data == device_data);
#pragma omp target has_device_addr(data)
      data[2] = 2;
    }
    CHECK(pointer == data && data[1] == 0 && data[2] == 0);
  }
  CHECK(data[1] == 1 && data[2] == 2);
}

static void device_address_of_a_section_mapped_by_the_same_construct(void) {
  int data[8] = {0}, *pointer = data;
#pragma omp target data map(tofrom : pointer[4 : 4]) use_device_ptr(pointer)
#pragma omp target is_device_ptr(pointer)
  pointer[5] = 5;
  CHECK_EQ(data[5], 5);
  CHECK(!is_present(&data[4]));
}

static void unmapped_pointer_keeps_its_value(void) {
  int x, *pointer = &x, *seen = NULL;
#pragma omp target data use_device_ptr(pointer)
  CHECK(pointer == &x);
#pragma omp target map(from : seen)
  seen = pointer;
  CHECK(seen == &x);
}

int main(int argc, char **argv) {
  if (is_case(argc, argv, "strict")) {
    pointer_is_attached_again_to_a_new_pointee();
    rows_are_attached_to_their_table();
    unmapped_pointer_keeps_its_value();
  }
  copies_leave_attached_pointers_alone();
  section_keeps_its_offset();
  list_is_mapped_link_by_link();
  global_pointer_is_attached();
  captured_pointer_is_translated();
  device_addresses_are_handed_out();
  device_address_of_a_section_mapped_by_the_same_construct();
}
