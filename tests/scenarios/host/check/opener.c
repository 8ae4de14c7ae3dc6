// Opens and closes library.c twice, from a program that has no OpenMP of its own.
#include <dlfcn.h>

int main(int argc, char **argv) {
  static int values[4] = {10};
  for (int round = 0; round < 2; round++) {
    void *library = dlopen(argv[argc - 1], RTLD_NOW);
    int (*count_into)(int *, int) = dlsym(library, "count_into");
    if (count_into(values, 4) <= 10 || dlclose(library) != 0)
      return 1;
  }
}
