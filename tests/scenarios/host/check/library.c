// A library with a variable, a kernel and a leak.
int calls;
#pragma omp declare target(calls)

int count_into(int *values, int n) {
  int result;
#pragma omp target enter data map(to : values[0 : n])
#pragma omp target map(from : result)
  result = values[0] + ++calls;
  return result;
}
