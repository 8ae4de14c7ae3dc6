// A region that finds data present sees its contents, though another thread's upload is still queued.
// ENV: STAND_IN_MAIN_DELAY=50
#include "check.h"

#include <pthread.h>
#include <stdatomic.h>

static int shared[1000];
static atomic_int main_is_done;

static void check_on_device(void) {
  int last = 0;
#pragma omp target map(to : shared) map(from : last)
  last = shared[999];
  CHECK_EQ(last, 7);
}

static void *follow(void *unused) {
  while (!is_present(shared) && !main_is_done)
    ;
  check_on_device();
  return NULL;
}

int main(void) {
  shared[999] = 7;
  pthread_t follower;
  CHECK(!is_present(shared));
  CHECK_EQ(pthread_create(&follower, NULL, follow, NULL), 0);
  check_on_device();
  main_is_done = 1;
  pthread_join(follower, NULL);
}
