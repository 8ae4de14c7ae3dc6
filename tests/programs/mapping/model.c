// Random constructs with nested and overlapping maps, checked after each step against a model of
// the specification's rules. The arguments are the first seed and the number of seeds.
// COMPILERS: clang-22
// CPU-ONLY
// LLVM-DIFFERS: it counts a mapping once for each clause, not once for each construct
// NOT-CHECKED: it reads the device's copies from the host
// RUN: 1 150
#include "check.h"
#include <stdbool.h>
#include <stdint.h>

enum { CELLS = 24, DEVICES = 2, STEPS = 400, MAX_CLAUSES = 3, MAX_DEPTH = 6 };
enum { TO = 0x1, FROM = 0x2, ALWAYS = 0x4, DELETE = 0x8, HOLD = 0x2000, ATTACH = 0x4000 };

typedef void data_call(void *location, int64_t device, int32_t count, void **bases, void **begins,
                       int64_t *sizes, int64_t *types, void **names, void **mappers);
data_call __tgt_target_data_begin_mapper, __tgt_target_data_end_mapper,
    __tgt_target_data_update_mapper;

typedef struct {
  int first, end, type;
} clause;

typedef struct {
  int device, count;
  clause clauses[MAX_CLAUSES];
} construct;

// What a cell holds when the specification does not say.
#define UNDEFINED 0

typedef struct {
  int end, references, holds;
} mapping;

typedef struct {
  mapping mappings[CELLS]; // Each is kept at its first cell.
  int owner[CELLS];        // The first cell of the mapping that has this one, or -1.
  uintptr_t values[CELLS];
  bool attached[CELLS];
} device_model;

static device_model devices[DEVICES];
static uintptr_t host_values[CELLS], last_value;
static construct open_regions[MAX_DEPTH];
static int depth, seed, step;

// Only a cell's first word is used. Wide cells spread a mapping over many pages.
static char *arena;
static size_t cell_size;

static uintptr_t *cell(int index) { return (uintptr_t *)(arena + index * cell_size); }

static int below(int limit) { return lrand48() % limit; }

static int sometimes(int flag) { return below(4) == 0 ? flag : 0; }

// The model

static void transfer(device_model *device, clause c, int direction) {
  for (int i = c.first; i < c.end; i++) {
    if (device->attached[i])
      continue;
    if (direction == TO)
      device->values[i] = host_values[i];
    else
      host_values[i] = device->values[i];
  }
}

static int *count_for(mapping *m, clause c) { return c.type & HOLD ? &m->holds : &m->references; }

static void model_enter(const construct *s) {
  device_model *device = &devices[s->device];
  bool is_new[CELLS] = {false}, counted[CELLS] = {false};
  for (const clause *c = s->clauses; c < s->clauses + s->count; c++) {
    if (device->owner[c->first] < 0) {
      device->mappings[c->first] = (mapping){.end = c->end};
      is_new[c->first] = true;
      for (int i = c->first; i < c->end; i++) {
        device->owner[i] = c->first;
        device->values[i] = UNDEFINED;
      }
    }
    int owner = device->owner[c->first];
    *count_for(&device->mappings[owner], *c) += !counted[owner];
    counted[owner] = true;
    if (c->type & TO && (is_new[owner] || c->type & ALWAYS))
      transfer(device, *c, TO);
  }
}

static bool is_unused(const mapping *m) { return m->references == 0 && m->holds == 0; }

static void model_exit(const construct *s) {
  device_model *device = &devices[s->device];
  bool counted[CELLS] = {false};
  for (const clause *c = s->clauses; c < s->clauses + s->count; c++) {
    int owner = device->owner[c->first];
    if (owner < 0)
      continue;
    int *count = count_for(&device->mappings[owner], *c);
    *count = c->type & DELETE || *count == 0 ? 0 : *count - !counted[owner];
    counted[owner] = true;
  }
  for (const clause *c = s->clauses; c < s->clauses + s->count; c++) {
    int owner = device->owner[c->first];
    if (owner >= 0 && c->type & FROM && (is_unused(&device->mappings[owner]) || c->type & ALWAYS))
      transfer(device, *c, FROM);
  }
  for (int i = 0; i < CELLS; i++)
    if (device->owner[i] >= 0 && is_unused(&device->mappings[device->owner[i]])) {
      device->owner[i] = -1;
      device->attached[i] = false;
    }
}

// The steps, each applied to the runtime and to the model

static void call(data_call *function, const construct *s) {
  void *bases[MAX_CLAUSES], *begins[MAX_CLAUSES];
  int64_t sizes[MAX_CLAUSES], types[MAX_CLAUSES];
  for (int i = 0; i < s->count; i++) {
    bases[i] = begins[i] = cell(s->clauses[i].first);
    sizes[i] = (s->clauses[i].end - s->clauses[i].first) * cell_size;
    types[i] = s->clauses[i].type;
  }
  function(NULL, s->device, s->count, bases, begins, sizes, types, NULL, NULL);
}

// A legal range lies within one mapping, or touches none.
static bool is_legal(const int *owner, clause c) {
  for (int i = c.first; i < c.end; i++)
    if (owner[i] != owner[c.first])
      return false;
  return true;
}

// A later clause may lie within what an earlier one maps.
static construct random_construct(int (*random_type)(void), int common_flags) {
  construct s = {.device = below(DEVICES), .count = 1 + below(MAX_CLAUSES)};
  int owner[CELLS];
  memcpy(owner, devices[s.device].owner, sizeof owner);
  for (clause *c = s.clauses; c < s.clauses + s.count; c++) {
    do {
      c->first = below(CELLS);
      c->end = c->first + 1 + below(6);
    } while (c->end > CELLS || !is_legal(owner, *c));
    c->type = random_type() | common_flags;
    for (int i = c->first; i < c->end; i++)
      if (owner[i] < 0)
        owner[i] = c->first;
  }
  return s;
}

static int enter_type(void) { return (below(4) ? TO : 0) | sometimes(ALWAYS); }
static int exit_type(void) { return below(3) ? FROM | sometimes(ALWAYS) : below(2) * DELETE; }
static int region_type(void) { return enter_type() | below(2) * FROM; }
static int no_type(void) { return 0; }

static void enter(const construct *s) {
  call(__tgt_target_data_begin_mapper, s);
  model_enter(s);
}

static void leave(const construct *s) {
  call(__tgt_target_data_end_mapper, s);
  model_exit(s);
}

static void enter_data(void) {
  construct s = random_construct(enter_type, 0);
  enter(&s);
}

static void exit_data(void) {
  construct s = random_construct(exit_type, 0);
  leave(&s);
}

static void open_region(void) {
  if (depth < MAX_DEPTH) {
    open_regions[depth] = random_construct(region_type, sometimes(HOLD));
    enter(&open_regions[depth++]);
  }
}

// What the region mapped may have been deleted and mapped again with other bounds.
static void close_region(void) {
  if (depth == 0)
    return;
  construct *s = &open_regions[--depth];
  int kept = 0;
  for (int i = 0; i < s->count; i++)
    if (is_legal(devices[s->device].owner, s->clauses[i]))
      s->clauses[kept++] = s->clauses[i];
  s->count = kept;
  leave(s);
}

static void update(void) {
  construct s = random_construct(no_type, below(2) ? TO : FROM);
  call(__tgt_target_data_update_mapper, &s);
  for (clause *c = s.clauses; c < s.clauses + s.count; c++)
    if (devices[s.device].owner[c->first] >= 0)
      transfer(&devices[s.device], *c, c->type);
}

static void run_kernel(void) {
  construct s = random_construct(no_type, TO | FROM);
  s.count = 1;
  clause c = s.clauses[0];
  if (devices[s.device].attached[c.first])
    return;
  uintptr_t *start = cell(c.first), value = ++last_value;
  size_t words = (c.end - c.first) * cell_size / sizeof *start;
#pragma omp target device(s.device) map(tofrom : start[0 : words])
  *start = value;
  model_enter(&s);
  devices[s.device].values[c.first] = value;
  model_exit(&s);
}

static void write_on_host(void) {
  int index = below(CELLS);
  *cell(index) = host_values[index] = ++last_value;
}

static void attach(void) {
  int number = below(DEVICES), pointer = below(CELLS), pointee = below(CELLS);
  device_model *device = &devices[number];
  *cell(pointer) = host_values[pointer] = (uintptr_t)cell(pointee);
  void *base = cell(pointer), *begin = cell(pointee);
  int64_t size = sizeof(void *), type = ATTACH | ALWAYS;
  __tgt_target_data_begin_mapper(NULL, number, 1, &base, &begin, &size, &type, NULL, NULL);
  if (device->owner[pointer] >= 0 && device->owner[pointee] >= 0) {
    device->attached[pointer] = true;
    device->values[pointer] = (uintptr_t)omp_get_mapped_ptr(begin, number);
  }
}

// The check

static void expect(bool holds, const char *what, int index) {
  if (!holds) {
    fprintf(stderr, "seed %d, step %d: %s of cell %d is wrong\n", seed, step, what, index);
    exit(1);
  }
}

static void compare(void) {
  for (int i = 0; i < CELLS; i++) {
    expect(host_values[i] == UNDEFINED || *cell(i) == host_values[i], "the host value", i);
    for (int number = 0; number < DEVICES; number++) {
      const device_model *device = &devices[number];
      const uintptr_t *copy = omp_get_mapped_ptr(cell(i), number);
      expect((copy != NULL) == (device->owner[i] >= 0), "the presence", i);
      if (copy && device->values[i] != UNDEFINED)
        expect(*copy == device->values[i], "the device value", i);
    }
  }
}

static void unmap_everything(void) {
  while (depth > 0)
    close_region();
  for (int number = 0; number < DEVICES; number++)
    for (int i = 0; i < CELLS; i++)
      leave(&(construct){number, 1, {{i, i + 1, DELETE}}});
}

static void run_seed(void) {
  static void (*const actions[])(void) = {enter_data,   exit_data, exit_data,  open_region,
                                          close_region, update,    run_kernel, write_on_host,
                                          attach};
  static const size_t cell_sizes[] = {8, 200, 30000};
  srand48(seed);
  cell_size = cell_sizes[seed % 3];
  arena = malloc(CELLS * cell_size);
  for (int i = 0; i < CELLS; i++) {
    *cell(i) = host_values[i] = ++last_value;
    for (int number = 0; number < DEVICES; number++)
      devices[number].owner[i] = -1;
  }
  for (step = 0; step < STEPS; step++) {
    actions[below(sizeof actions / sizeof *actions)]();
    compare();
  }
  unmap_everything();
  compare();
  free(arena);
}

int main(int argc, char **argv) {
  CHECK_EQ(argc, 3);
  for (seed = atoi(argv[1]); seed < atoi(argv[1]) + atoi(argv[2]); seed++)
    run_seed();
}
