// Opens calling_library.c, and watches the thread that serves it.
#include "check.h"

#include <dlfcn.h>
#include <glob.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

static int (*twice)(int);
static _Atomic int stop;

// How often the serving threads have gone to sleep, or -1 if there are none.
static long count_naps(void) {
  long total = -1, naps;
  glob_t found;
  CHECK(glob("/proc/self/task/*/status", 0, NULL, &found) == 0);
  for (size_t i = 0; i < found.gl_pathc; i++) {
    FILE *file = fopen(found.gl_pathv[i], "r");
    char line[256];
    int serves = file && fgets(line, sizeof line, file) && strstr(line, "offload-calls");
    while (serves && fgets(line, sizeof line, file))
      if (sscanf(line, "voluntary_ctxt_switches: %ld", &naps) == 1)
        total += naps + 1;
    if (file)
      fclose(file);
  }
  globfree(&found);
  return total;
}

// A thread that polls never passes this.
static void wait_for_rest(void) {
  for (long before = -2, now; (now = count_naps()) != before || now == 0; before = now)
    usleep(50000);
}

static void *keep_calling(void *unused) {
  while (!stop)
    CHECK_EQ(twice(3), 6);
  return NULL;
}

static void fork_during_calls(void) {
  pthread_t caller;
  pthread_create(&caller, NULL, keep_calling, NULL);
  for (int i = 0, status; i < 20; i++) {
    CHECK_EQ(twice(i), 2 * i);
    if (fork() == 0)
      _exit(twice(i) != 2 * i);
    CHECK(wait(&status) > 0 && status == 0);
  }
  stop = 1;
  pthread_join(caller, NULL);
}

int main(int argc, char **argv) {
#pragma omp target
  ;
  CHECK_EQ(count_naps(), -1);

  for (int round = 0; round < 2; round++) {
    void *library = dlopen(argv[2], RTLD_NOW);
    CHECK(library);
    twice = dlsym(library, "twice_by_way_of_the_device");
    if (is_case(argc, argv, "fork")) {
      fork_during_calls();
      return 0;
    }
    wait_for_rest();
    CHECK(count_naps() > 0);
    CHECK_EQ(twice(21), 42);
    dlclose(library);
    while (count_naps() != -1)
      usleep(1000);
  }
}
