// A kernel without OpenMP's device library, which is all that clang 22 can build here.
int main(void) {
  int value = 5;
#if __clang_major__ >= 20
#pragma omp target teams ompx_bare num_teams(5, 6, 7) thread_limit(2, 3, 4) map(value)
#else
#pragma omp target teams ompx_bare num_teams(5) thread_limit(2) map(value)
#endif
  value++;
}
