// Linked against library.c, whose device variable it reads.
#include "check.h"

extern int library_calls;
int count_on_device(void);

int main(void) {
  CHECK_EQ(count_on_device(), 1);
  CHECK(library_calls == 0 && is_present(&library_calls));
  int seen = 0;
#pragma omp target map(from : seen) map(to : library_calls)
  seen = library_calls;
  CHECK_EQ(seen, 1);
}
