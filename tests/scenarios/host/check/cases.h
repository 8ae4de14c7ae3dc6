// Runs the function that the first argument names, or with none, each of them.
#include <stdio.h>
#include <string.h>

struct test_case {
  const char *name;
  void (*run)(void);
};

#define CASE(name) {#name, name}

#define MAIN(...)                                                                                  \
  int main(int argc, char **argv) {                                                                \
    struct test_case cases[] = {__VA_ARGS__};                                                      \
    int ran = 0;                                                                                   \
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)                                      \
      if (argc < 2 || strcmp(argv[1], cases[i].name) == 0) {                                       \
        cases[i].run();                                                                            \
        ran++;                                                                                     \
      }                                                                                            \
    return ran > 0 ? 0 : 99;                                                                       \
  }
