// Device code prints, allocates, uses files and calls functions through the host.
// LLVM-DIFFERS: its CPU devices serve no calls
// STDOUT: before, written, printed 7 times, put
// STDERR: complained 7 times
#include "check.h"
#include "host_calls.h"

// Device code notes the first line that fails.
#define EXPECT(condition) (failed = (condition) || failed ? failed : __LINE__)

static void use_standard_streams(void) {
  int failed = 0;
  printf("before, ");
#pragma omp target map(tofrom : failed)
  {
    int seven = 7;
    EXPECT(host_write(CALL_WRITE_STDOUT, 0, "written, ", 9) == 9);
    EXPECT(host_printf(CALL_PRINTF_STDOUT, 0, "printed %d ", &seven) == 10);
    EXPECT(host_printf(CALL_PACKED_PRINTF_STDOUT, 0, "times, ", 0) == 7);
    EXPECT(host_write(CALL_PUTS, 0, "put", 3) == 4);
    EXPECT(host_write(CALL_WRITE_STDERR, 0, "complained ", 11) == 11);
    EXPECT(host_printf(CALL_PRINTF_STDERR, 0, "%d ", &seven) == 2);
    EXPECT(host_printf(CALL_PACKED_PRINTF_STDERR, 0, "times\n", 0) == 6);
    EXPECT(host_ask(CALL_FFLUSH, 0, 0, 0) == 0);
    host_tell(CALL_NOTHING, 0);
  }
  CHECK_EQ(failed, 0);
}

#define FORMAT                                                                                     \
  "%+05d|%-12.3f|%hhd|%#llx|%*.*e|%-*s|%.2s|%3c|%zu|%%|% hd|%#o|%G|%a|%p|%ld|%8s|%.*d|%u\n"
#define VALUES                                                                                     \
  42, 3.14159, 0x1ff, 0xfeedfacecafe, 14, 2, -1e-7, -6, "ab", "cut short", 'x', (size_t)-1,        \
      0x12345, 8, 1e20, 0.75, (void *)0x1230, -5000000000, "", -1, 0, -1
#define ARGUMENTS                                                                                  \
  int a; double b; int c; long long d; int e, f; double g; int h; const char *i, *j; int k;        \
  size_t l; int m, n; double o, p; void *q; long r; const char *s; int t, u, v;

static void print_as_the_host_does(void) {
  char expected[256], *printed;
  size_t size;
  int length = snprintf(expected, sizeof expected, FORMAT, VALUES), failed = 0;
  FILE *file = open_memstream(&printed, &size);
  uint64_t stream = (uint64_t)file;
#pragma omp target map(tofrom : failed)
  {
    struct { ARGUMENTS } aligned = {VALUES};
    struct __attribute__((packed)) { ARGUMENTS } packed = {VALUES};
    EXPECT(host_printf(CALL_PRINTF_STREAM, stream, FORMAT, &aligned) == length);
    EXPECT(host_printf(CALL_PACKED_PRINTF_STREAM, stream, FORMAT, &packed) == length);
  }
  fclose(file);
  CHECK_EQ(failed, 0);
  CHECK(strncmp(printed, expected, length) == 0 && strcmp(printed + length, expected) == 0);
  free(printed);
}

static void use_a_file(void) {
  int failed = 0;
  char sent[5000], received[6000], line[16];
  for (int i = 0; i < sizeof sent; i++)
    sent[i] = i * 7;
#pragma omp target map(tofrom : failed) map(to : sent) map(from : received, line)
  {
    EXPECT(host_fopen("missing/file", "r") == 0);
    uint64_t file = host_fopen("data", "w+");
    EXPECT(host_write(CALL_WRITE_STREAM, file, "one\ntwo\n", 8) == 8);
    EXPECT(host_write(CALL_WRITE_STREAM, file, sent, sizeof sent) == sizeof sent);
    EXPECT(host_ask(CALL_FFLUSH, file, 0, 0) == 0);
    EXPECT(host_ask(CALL_FTELL, file, 0, 0) == 8 + sizeof sent);
    EXPECT(host_ask(CALL_FSEEK, file, 1, SEEK_SET) == 0);
    EXPECT(host_read(CALL_FGETS, file, line, 2) == 2 && line[0] == 'n');
    EXPECT(host_read(CALL_FGETS, file, line, sizeof line) == 3);
    EXPECT(host_ask(CALL_UNGETC, '>', file, 0) == '>');
    EXPECT(host_read(CALL_FGETS, file, line, sizeof line) == 6);
    EXPECT(!host_ask(CALL_FEOF, file, 0, 0));
    EXPECT(host_read(CALL_FREAD, file, received, sizeof received) == sizeof sent);
    EXPECT(host_read(CALL_FGETS, file, line, sizeof line) == 0);
    EXPECT(host_ask(CALL_FEOF, file, 0, 0) && !host_ask(CALL_FERROR, file, 0, 0));
    host_ask(CALL_CLEARERR, file, 0, 0);
    EXPECT(!host_ask(CALL_FEOF, file, 0, 0));
    EXPECT(host_ask(CALL_FCLOSE, file, 0, 0) == 0);
#ifndef CLIENT_OF_LLVM_19
    EXPECT(host_with_texts(CALL_RENAME, "data", "moved") == 0);
    EXPECT(host_with_texts(CALL_SYSTEM, "mv moved data", 0) == 0);
#endif
    EXPECT(host_with_texts(CALL_REMOVE, "data", 0) == 0);
    EXPECT(host_with_texts(CALL_REMOVE, "data", 0) == -1);
  }
  CHECK_EQ(failed, 0);
  CHECK(strcmp(line, ">two\n") == 0 && memcmp(sent, received, sizeof sent) == 0);
}

static void allocate(void) {
  int failed = 0;
  uint64_t slab = 2 << 20, kept;
#pragma omp target map(tofrom : failed) map(from : kept)
  {
    kept = host_ask(CALL_MALLOC, 3 * slab, 0, 0);
    // The allocator in LLVM's GPU C library relies on this.
    EXPECT(kept && kept % slab == 0);
    ((char *)kept)[3 * slab - 1] = 9;
    EXPECT(host_ask(CALL_MALLOC, 1ull << 60, 0, 0) == 0 && host_ask(CALL_MALLOC, -1, 0, 0) == 0);
    host_tell(CALL_FREE, 0);
  }
#pragma omp target map(tofrom : failed)
  {
    EXPECT(((char *)kept)[3 * slab - 1] == 9);
    host_tell(CALL_FREE, kept);
  }
  CHECK_EQ(failed, 0);
}

enum { KERNELS = 4, CALLERS = 48 };
static int total;

static uint64_t add_to_total(void *number) {
  total += *(int *)number;
  return *(int *)number + 1;
}

// On a GPU the lanes of one call send strings of different lengths and numbers.
static void call_from_everywhere(void) {
  char *printed, seen[KERNELS * CALLERS] = {0};
  size_t size;
  FILE *file = open_memstream(&printed, &size);
  uint64_t stream = (uint64_t)file, function = (uint64_t)add_to_total;
  int wrong[KERNELS] = {0};
  for (int kernel = 0; kernel < KERNELS; kernel++) {
#pragma omp target parallel for num_threads(12) map(wrong[kernel : 1]) nowait
    for (int id = kernel * CALLERS; id < (kernel + 1) * CALLERS; id++) {
      const char *dots = "................................................................";
      struct { int id; const char *text; } arguments = {id, dots + 64 - id % 64};
      volatile int *block = (int *)host_ask(CALL_MALLOC, 4 + id, 0, 0);
      *block = id;
      host_printf(CALL_PRINTF_STREAM, stream, id % 64 ? "%d%s\n" : "%d\n", &arguments);
      if (host_function(function, &arguments.id, sizeof id) != id + 1 || *block != id)
        wrong[kernel] = 1;
      host_tell(CALL_FREE, (uint64_t)block);
    }
  }
#pragma omp taskwait
  fclose(file);
  for (char *line = strtok(printed, "\n"), *dots; line; line = strtok(NULL, "\n")) {
    int id = strtol(line, &dots, 10);
    CHECK_EQ(strlen(dots), id % 64);
    seen[id]++;
  }
  free(printed);
  for (int id = 0; id < KERNELS * CALLERS; id++)
    CHECK(seen[id] == 1 && !wrong[id / CALLERS]);
  CHECK_EQ(total, KERNELS * CALLERS * (KERNELS * CALLERS - 1) / 2);
}

int main(void) {
  use_standard_streams();
  print_as_the_host_does();
  use_a_file();
  allocate();
  call_from_everywhere();
}
