// Gives the emulated machine pages of 64 KiB. qemu takes its guest's page size from its own, and then refuses
// an unaligned `mmap`, `munmap`, `mprotect` or `madvise` as Linux would. So this library, which the emulator
// itself preloads, tells it that this machine has such pages, and keeps up the pretence.
#define _GNU_SOURCE
#include <stdarg.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { PAGE = 65536, REAL_PAGE = 4096 };

int getpagesize(void) { return PAGE; }

static char *real_mmap(void *address, size_t size, int protection, int flags, int file, off_t offset) {
  return (char *)syscall(SYS_mmap, address, size, protection, flags, file, offset);
}

static char *reserve_aligned(size_t size) {
  size = roundup(size, REAL_PAGE);
  char *room = real_mmap(NULL, size + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (room == MAP_FAILED)
    return room;
  char *start = (char *)roundup((uintptr_t)room, PAGE);
  if (start > room)
    munmap(room, start - room);
  munmap(start + size, room + PAGE - start);
  return start;
}

void *mmap64(void *address, size_t size, int protection, int flags, int file, off_t offset) {
  char *start = real_mmap(address, size, protection, flags, file, offset);
  if (start != MAP_FAILED && (uintptr_t)start % PAGE) {
    munmap(start, size);
    if ((start = reserve_aligned(size)) != MAP_FAILED)
      start = real_mmap(start, size, protection, flags | MAP_FIXED, file, offset);
  }
  // A file's last page reads as zeros after its end. This machine would raise SIGBUS for all but 4 KiB of it.
  struct stat status;
  if (start != MAP_FAILED && !(flags & (MAP_ANONYMOUS | MAP_SHARED)) && !fstat(file, &status) &&
      S_ISREG(status.st_mode) && status.st_size > offset) {
    size_t from = roundup(status.st_size - offset, REAL_PAGE), to = MIN(roundup(from, PAGE), size);
    if (from < to)
      real_mmap(start + from, to - from, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  }
  return start;
}

void *mremap(void *address, size_t old_size, size_t size, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  char *start = (char *)syscall(SYS_mremap, address, old_size, size, flags, va_arg(rest, void *));
  va_end(rest);
  if (start != MAP_FAILED && (uintptr_t)start % PAGE)
    return (void *)syscall(SYS_mremap, start, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, reserve_aligned(size));
  return start;
}

// A page is resident if any part of it is.
int mincore(void *address, size_t size, unsigned char *resident) {
  for (size_t at = 0; at < size; at += PAGE, resident++) {
    unsigned char parts[PAGE / REAL_PAGE];
    if (syscall(SYS_mincore, (char *)address + at, PAGE, parts))
      return -1;
    *resident = 0;
    for (size_t part = 0; part < sizeof parts; part++)
      *resident |= parts[part];
  }
  return 0;
}
