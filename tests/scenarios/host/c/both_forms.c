// Registers the files in its arguments as the images of one binary, and launches its kernel.
#include "check.h"

#include <stdint.h>

typedef struct { void *address; const char *name; uint64_t size, flags; } Entry;
typedef struct { char *start, *end; Entry *first, *last; } Image;
typedef struct { int count; Image *images; Entry *first, *last; } Binary;

void __tgt_register_lib(Binary *);
int __tgt_target(int64_t device, void *id, int count, void *, void *, void *, void *);

#ifdef FORM
void kernel(void) { puts(FORM); }
#else
static char id, bytes[2][1 << 20];
static Entry entry = {&id, "kernel"};
static Image images[2];
static Binary binary = {0, images, &entry, &entry + 1};

int main(int argc, char **argv) {
  for (int i = 0; i < argc - 1; i++) {
    size_t size = fread(bytes[i], 1, sizeof bytes[i], fopen(argv[i + 1], "r"));
    images[binary.count++] = (Image){bytes[i], bytes[i] + size, &entry, &entry + 1};
  }
  __tgt_register_lib(&binary);
  return __tgt_target(0, &id, 0, NULL, NULL, NULL, NULL);
}
#endif
