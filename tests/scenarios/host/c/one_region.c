// Runs one region on each device named in its arguments, or on the default device.
#include "check.h"

static void run_on(int device) {
  int on_device = 0, input = 1;
#pragma omp target map(to : input) map(from : on_device) device(device)
  on_device = input && !omp_is_initial_device();
  printf("ran on the %s\n", on_device ? "device" : "host");
}

int main(int argc, char **argv) {
  if (getenv("PROBE_LOG"))
    fputs("main starts\n", stderr);
  if (argc == 1)
    run_on(omp_get_default_device());
  for (int i = 1; i < argc; i++)
    run_on(atoi(argv[i]));
}
