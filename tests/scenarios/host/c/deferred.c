// Has LIBRARY register its image while the runtime is loading plugins: deferred CASE LIBRARY.
#include "check.h"

#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

static const char *case_name, *library_path;
static sem_t inside_dlopen;
static int hook_calls, calls_in_constructor;

static int in_case(const char *name) { return strcmp(case_name, name) == 0; }

static void run_own_region(void) {
  int on_device = 0;
#pragma omp target map(from : on_device)
  on_device = !omp_is_initial_device();
  CHECK(on_device);
}

static void *loaded_library(void) { return dlopen(library_path, RTLD_NOW | RTLD_NOLOAD); }

static int run_library_region(void) {
  void *library = loaded_library();
  CHECK(library);
  int (*count_on_device)(void) = dlsym(library, "count_on_device");
  return count_on_device();
}

void before_registration(void) {
  hook_calls++;
  if (in_case("cancelled")) {
    void *library = dlopen(library_path, RTLD_NOW);
    CHECK(library && dlclose(library) == 0);
  } else if (in_case("thread-registers") || in_case("thread-offloads")) {
    // This thread holds the loader's lock. The pause lets the main thread run into it.
    sem_post(&inside_dlopen);
    usleep(200000);
  }
}

void after_registration(void) {
  if (in_case("thread-offloads"))
    calls_in_constructor = run_library_region();
}

static void *open_library(void *unused) { return dlopen(library_path, RTLD_NOW); }

static void race_with_dlopen(void) {
  // libomp's own start-up holds a lock over dlsym.
  CHECK(omp_get_max_threads() > 0 && omp_get_default_device() == 0);
  pthread_t thread;
  sem_init(&inside_dlopen, 0, 0);
  CHECK_EQ(pthread_create(&thread, NULL, open_library, NULL), 0);
  sem_wait(&inside_dlopen);
  run_own_region();
  pthread_join(thread, NULL);
  CHECK_EQ(calls_in_constructor, in_case("thread-offloads"));
  CHECK_EQ(run_library_region(), calls_in_constructor + 1);
}

int main(int argc, char **argv) {
  case_name = argv[1];
  library_path = argv[2];
  CHECK(hook_calls == 0 && !loaded_library());
  if (in_case("by-plugin")) {
    run_own_region();
    CHECK_EQ(run_library_region(), 1);
  } else if (in_case("cancelled")) {
    run_own_region();
    run_own_region();
    CHECK(!loaded_library());
  } else {
    race_with_dlopen();
  }
  CHECK_EQ(hook_calls, 1);
}
