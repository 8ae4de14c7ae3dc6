// Prints the plugin of each device, and runs a region. With PRIVILEGED set, it tells the runtime
// what the kernel tells a set-user-ID program.
#include "usage.h"

#include <sys/auxv.h>

const char *omp_get_uid_from_device(int);

unsigned long getauxval(unsigned long type) {
  unsigned long __getauxval(unsigned long);
  return type == AT_SECURE && getenv("PRIVILEGED") ? 1 : __getauxval(type);
}

int main(void) {
  for (int device = 0; device < omp_get_num_devices(); device++) {
    const char *uid = omp_get_uid_from_device(device);
    printf("%.*s ", (int)strcspn(uid, "-"), uid);
  }
  check_offload();
}
