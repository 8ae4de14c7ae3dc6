// Lets a child of `fork` start threads. qemu 10 keeps the parent's threads in a table, and asserts that a
// new thread's number is not in it yet. The emulator itself preloads this library.
#define _GNU_SOURCE
#include <dlfcn.h>

int g_hash_table_insert(void *table, void *key, void *value) {
  static typeof(g_hash_table_insert) *insert;
  if (!insert)
    insert = dlsym(RTLD_NEXT, "g_hash_table_insert");
  insert(table, key, value);
  return 1;
}
