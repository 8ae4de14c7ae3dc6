// Opens, uses and closes copies of library.c: opener CASE LIBRARY... It needs no OpenMP itself.
#include "usage.h"

#include <dlfcn.h>
#include <stdatomic.h>

static char **paths;
static int library_count;
static atomic_int finished;
static void *kept;
static void (*launch)(void);

static void *open_library(const char *path) {
  void *library = dlopen(path, RTLD_NOW);
  if (!library)
    fprintf(stderr, "%s\n", dlerror());
  CHECK(library);
  return library;
}

static void use_once(const char *path) {
  void *library = open_library(path);
  int (*count_on_device)(void) = dlsym(library, "count_on_device");
  CHECK_EQ(count_on_device(), 1);
  CHECK_EQ(count_on_device(), 2);
  CHECK_EQ(dlclose(library), 0);
}

static void cycle(void) {
  // The table's bounded caches fill first.
  for (int turn = 0; turn < 300; turn++)
    use_once(paths[0]);
  long heap = heap_bytes(), mapped = mapped_bytes(), descriptors = count_entries("/proc/self/fd");
  for (int turn = 0; turn < 300; turn++)
    use_once(paths[0]);
  CHECK(!dlopen(paths[0], RTLD_NOW | RTLD_NOLOAD));
  long growth = heap_bytes() - heap;
  printf("heap grew by %ld bytes\n", growth);
  CHECK(growth < 1024);
  CHECK(mapped_bytes() - mapped < MIB);
  CHECK_EQ(count_entries("/proc/self/fd"), descriptors);
}

static void keep_open(void) {
  kept = open_library(paths[0]);
  launch = dlsym(kept, "offload");
}

// Thread 0 launches from a library that stays open. Each of the others has a library of its own.
static void *race(void *number) {
  if (number == 0) {
    while (finished < library_count - 1)
      launch();
    return NULL;
  }
  for (int turn = 0; turn < 40; turn++)
    use_once(paths[(long)number]);
  finished++;
  return NULL;
}

static void *launch_forever(void *unused) {
  for (;; finished++)
    launch();
}

static void pause_at_exit(void) { usleep(20000); }

static void close_at_exit(void) {
  CHECK_EQ(dlclose(kept), 0);
  use_once(paths[1]);
  use_once(paths[1]);
}

int main(int argc, char **argv) {
  paths = argv + 2;
  library_count = argc - 2;
  if (is_case(argc, argv, "cycle")) {
    cycle();
  } else if (is_case(argc, argv, "race")) {
    keep_open();
    launch();
    run_threads(library_count, race);
  } else if (is_case(argc, argv, "exit")) {
    atexit(pause_at_exit);
    keep_open();
    start_thread(launch_forever, 0);
    while (finished < 10)
      usleep(100);
  } else if (is_case(argc, argv, "close-at-exit")) {
    atexit(close_at_exit);
    keep_open();
    launch();
  } else {
    CHECK(is_case(argc, argv, "leave-open"));
    keep_open();
  }
}
