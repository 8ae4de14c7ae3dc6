// Kernels whose data holds every kind of pointer.
#include "check.h"
#include <stdint.h>

enum { N = 1000, NODES = 64 };

#pragma omp declare target
long weights[4];
long steps;
#pragma omp end declare target

struct Node {
  // No search by value would find this pointer.
  uintptr_t inverted_next;
  long *weight;
};

struct Field {
  long *values;
  struct Node *list;
};

static void link_nodes(struct Node *nodes) {
#pragma omp target is_device_ptr(nodes)
  for (int i = 0; i < NODES; i++) {
    nodes[i].inverted_next = ~(uintptr_t)(i + 1 < NODES ? &nodes[i + 1] : NULL);
    nodes[i].weight = &weights[i % 4];
    weights[i % 4] = i % 4 + 1;
  }
}

static long walk(struct Field *field) {
  long total = 0, offsets[3] = {5, 6, 7};
#pragma omp target teams distribute parallel for reduction(+ : total) firstprivate(offsets) map(total)
  for (int i = 0; i < N; i++) {
    for (struct Node *node = field->list; node; node = (struct Node *)~node->inverted_next)
      field->values[i] += *node->weight;
    total += field->values[i] + offsets[i % 3];
    if (i == 0)
      steps++;
  }
  return total;
}

int main(void) {
  static long values[N];
  int device = omp_get_default_device();
  struct Field field = {values, omp_target_alloc(NODES * sizeof(struct Node), device)};
#pragma omp target enter data map(to : field, field.values[0 : N])
  link_nodes(field.list);
  for (int step = 1; step <= 3; step++)
    CHECK_EQ(walk(&field), step * 160 * N + 5999);
#pragma omp target update from(steps)
  CHECK_EQ(steps, 3);
}
