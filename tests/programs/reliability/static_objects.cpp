// Offloading works from static constructors, static destructors and atexit handlers.
// STDOUT: constructor main handler destructor
#include "usage.h"

static struct Resident {
  int values[2] = {1, 2};
  Resident() {
    int *data = values;
#pragma omp target enter data map(to : data[0 : 2])
    check_offload();
    printf("constructor");
  }
  ~Resident() {
    int *data = values;
#pragma omp target
    data[1] += data[0];
#pragma omp target exit data map(from : data[0 : 2])
    CHECK_EQ(values[1], 3);
    printf(" destructor");
  }
} resident;

int main() {
  atexit([] {
    check_offload();
    printf(" handler");
  });
  printf(" main");
}
