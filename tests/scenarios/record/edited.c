// A program, and with EDIT its later versions. Each has lines, variables and parameters elsewhere.
#include "check.h"

#if EDIT
#pragma omp declare target
double added[100];
#pragma omp end declare target
#line 100
#endif

#pragma omp declare target
double offset;
static double halve(double x) { return x / 2; }
static double (*volatile chosen)(double);
#pragma omp end declare target

enum { N = 100 };
static double in[N], out[N];

int main(int argc, char **argv) {
  int count = 0;
  for (int i = 0; i < N; i++)
    in[i] = 1. / (i + 3);
#pragma omp target
  offset = 0.25, chosen = halve;
#if EDIT == 4
#pragma omp target
  {}
#endif
#pragma omp target map(count)
  for (int i = 0; i < N; i++) {
#if EDIT == 0
    out[i] = chosen(in[i]) / 7 + offset, count++;
#elif EDIT == 2
    count++, out[i] = (chosen(in[i]) + 7 * offset) / 7;
#elif EDIT == 3
    count += argc, out[i] = in[i];
#else
    count++, added[i] = chosen(in[i]), out[i] = added[i] / 7 + offset;
#endif
  }
  CHECK_EQ(count, N);
}
