// Opens parallel_library.c as an interpreter opens an extension.
#include <dlfcn.h>

int main(int argc, char **argv) {
  int (*sum_cube_roots)(int) = dlsym(dlopen(argv[1], RTLD_NOW | RTLD_LOCAL), "sum_cube_roots");
  return sum_cube_roots(10) != 45;
}
