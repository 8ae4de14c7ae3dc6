// What a GPU's driver gives to device code: printing and a heap.

extern void *stdout;
extern int vasprintf(char **, const char *, __builtin_va_list);
extern u64 fwrite(const void *, u64, u64, void *);
extern int fflush(void *), snprintf(char *, u64, const char *, ...);
extern u64 parse_printf_format(const char *, u64, int *);
extern void *malloc(u64), free(void *);

// The argument types of glibc's `printf.h`.
enum { PA_INT, PA_CHAR, PA_WCHAR, PA_STRING, PA_WSTRING, PA_POINTER, PA_FLOAT, PA_DOUBLE };
enum { PA_FLAG_LONG_DOUBLE = 1 << 8, PA_FLAG_LONG = 1 << 9, PA_FLAG_SHORT = 1 << 10 };

// A GPU packs the arguments at their natural alignment. Here each gets a word, as on the stack.
static int print(void *stream, const char *format, const char *packed) {
  u64 count = parse_printf_format(format, 0, 0), used = 0;
  int types[count + 1];
  _Alignas(16) u64 words[3 * count + 1];
  parse_printf_format(format, count, types);
  for (u64 i = 0, offset = 0; i < count; i++) {
    u64 size = (types[i] & ~PA_FLAG_SHORT) <= PA_WCHAR ? 4 : 8, word = 0;
    offset = (offset + size - 1) & -size;
    __builtin_memcpy(&word, packed + offset, size);
    offset += size;
    if (types[i] == (PA_DOUBLE | PA_FLAG_LONG_DOUBLE)) {
      used += used % 2;
      *(long double *)&words[used] = BITS_AS(double, word);
      used += 2;
    } else {
      words[used++] = word;
    }
  }
  // An argument list whose registers are used up.
#ifdef __aarch64__
  __builtin_va_list list = {.__stack = words};
#else
  __builtin_va_list list = {{.gp_offset = 48, .fp_offset = 176, .overflow_arg_area = words}};
#endif
  // A bad argument ends the thread on the spot, so it must not hold the stream's lock meanwhile.
  char *text;
  int written = vasprintf(&text, format, list);
  if (written < 0) return written;
  fwrite(text, 1, written, stream);
  free(text);
  // A failure later in the kernel ends the process, and what was printed helps to explain it.
  fflush(stream);
  return written;
}

REPLACE("vprintf", int, const char *format, const char *packed) { return print(stdout, format, packed); }
REPLACE("rpc_fprintf", int, void *stream, const char *format, const char *packed, u64 size) {
  return print(stream, format, packed);
}

REPLACE("__assertfail", void, const char *condition, const char *file, u32 line, const char *function, u64 size) {
  char text[1024];
  snprintf(text, sizeof text, "failed the assertion `%s` at %s:%u", condition, file, line);
  fail(text);
}

REPLACE("malloc", void *, u64 size) { return malloc(size); }
REPLACE("free", void, void *memory) { free(memory); }
