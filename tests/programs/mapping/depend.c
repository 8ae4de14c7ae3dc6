// Deferred constructs run in the order that their `depend` clauses give.
// REPEAT: 5
#include "check.h"

enum { CHAINS = 8, LENGTH = 1000, STEPS = 10 };

static unsigned data[CHAINS][LENGTH], halfway[CHAINS];

// The steps do not commute, so any other order gives another result.
#pragma omp declare target
static unsigned step(unsigned value, int number) { return value * 31 + number; }
#pragma omp end declare target

static void start_chain(int chain) {
  unsigned *row = data[chain];
#pragma omp task depend(out : row[0])
  for (int i = 0; i < LENGTH; i++)
    row[i] = chain;
#pragma omp target enter data map(to : row[0 : LENGTH]) nowait depend(inout : row[0])
  for (int number = 0; number < STEPS; number++) {
#pragma omp target map(tofrom : row[0 : LENGTH]) nowait depend(inout : row[0])
    for (int i = 0; i < LENGTH; i++)
      row[i] = step(row[i], number);
    if (number == STEPS / 2) {
#pragma omp target update from(row[0 : LENGTH]) nowait depend(inout : row[0])
#pragma omp task depend(in : row[0])
      halfway[chain] = row[LENGTH - 1];
    }
  }
#pragma omp target exit data map(from : row[0 : LENGTH]) nowait depend(inout : row[0])
}

static void check_chains(void) {
  for (int chain = 0; chain < CHAINS; chain++) {
    unsigned expected = chain;
    for (int number = 0; number < STEPS; number++) {
      expected = step(expected, number);
      if (number == STEPS / 2)
        CHECK_EQ(halfway[chain], expected);
    }
    for (int i = 0; i < LENGTH; i++)
      CHECK_EQ(data[chain][i], expected);
    CHECK(!is_present(data[chain]));
  }
}

int main(void) {
  for (int chain = 0; chain < CHAINS; chain++)
    start_chain(chain);
#pragma omp taskwait
  check_chains();

  memset(halfway, 0, sizeof halfway);
#pragma omp parallel for num_threads(4)
  for (int chain = 0; chain < CHAINS; chain++)
    start_chain(chain);
  check_chains();
}
