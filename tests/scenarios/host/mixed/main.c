// Maps an array, and has each library named on the command line change the device's copy.
#include "check.h"
#include <dlfcn.h>

int main(int argc, char **argv) {
  int data[2] = {0, 0};
#pragma omp target data map(tofrom : data)
  {
    for (int i = 1; i < argc; i++) {
      void *library = dlopen(argv[i], RTLD_NOW);
      CHECK(library != NULL);
      int (*part)(int *, int) = dlsym(library, "part");
      CHECK_EQ(part(data, 2), omp_get_default_device());
    }
    CHECK_EQ(data[1], 0);
  }
  printf("sum %d.\n", data[1]);
}
