// A launch that is not examined gets its new scalars without a fault. They must still be guarded, and
// so must the first access to a new array.
// The step is mapped data, so that no launch stands out by its arguments.
#include <stdio.h>

struct state {
  int step;
  volatile int *kept;
};

int main(void) {
  struct state state = {0};
  int total = 0, last = 5000, array[10] = {0};
#pragma omp target data map(state)
  for (int i = 0; i <= last; i++) {
    if (i == last)
      printf("%d\n", total);
#pragma omp target map(total, array) // FINDS: out-of-bounds
    {
      volatile int *own = &total;
      own[0]++;
      ((volatile int *)array)[state.step == last - 9 ? 10 : 0]; // FINDS: out-of-bounds
      if (++state.step == last - 7)
        own[1] = 0;
      if (state.step > last)
        own[0] = *state.kept; // FINDS: use-after-free
      state.kept = own;
    }
  }
}
