// Fills in what an emulated process lacks. Above all it cannot start another aarch64 program, unless root
// has registered the emulator with Linux. Every emulated process preloads this library.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/uio.h>
#include <unistd.h>

#define SELF "/guest.so"
#define EMULATOR getenv("OFFLOAD_TEST_EMULATOR")
#define EMULATOR_PRELOAD getenv("OFFLOAD_TEST_EMULATOR_PRELOAD")

static int (*next_execvp)(const char *, char *const[]);
static typeof(posix_spawnp) *next_spawn;

__attribute__((constructor)) static void start(void) {
  // This machine's own programs could not load it.
  // An import of unsetenv would make the runtime start libomp early in every program.
  if (!strcmp(getenv("LD_PRELOAD"), SELF))
    ((typeof(unsetenv) *)dlsym(RTLD_NEXT, "unsetenv"))("LD_PRELOAD");
  next_execvp = dlsym(RTLD_NEXT, "execvp");
  next_spawn = dlsym(RTLD_NEXT, "posix_spawnp");
}

static int is_emulated(const char *path) {
  Elf64_Ehdr header = {0};
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0)
    return 0;
  int is_read = read(file, &header, sizeof header) == sizeof header;
  close(file);
  return is_read && !memcmp(header.e_ident, ELFMAG, SELFMAG) && header.e_machine == EM_AARCH64;
}

enum { MOST_WORDS = 1024 };

// The emulator's arguments and environment. Its own loader must not see what is meant for the program's.
static int prepare(char **words, char **variables, const char *path, char *const *arguments, char *const *environment) {
  char **last_word = words + MOST_WORDS - 5, **last_variable = variables + MOST_WORDS - 1;
  *words++ = EMULATOR, *words++ = "-0", *words++ = *arguments++;
  static char preload[PATH_MAX], own_preload[PATH_MAX];
  if (EMULATOR_PRELOAD)
    snprintf(*variables++ = own_preload, sizeof own_preload, "LD_PRELOAD=%s", EMULATOR_PRELOAD);
  *words++ = "-E", *words++ = strcpy(preload, "LD_PRELOAD=" SELF);
  for (; *environment && words < last_word && variables < last_variable; environment++)
    if (!strncmp(*environment, "LD_PRELOAD=", 11))
      snprintf(preload, sizeof preload, "%s:" SELF, *environment);
    else if (!strncmp(*environment, "LD_", 3))
      *words++ = "-E", *words++ = *environment;
    else
      *variables++ = *environment;
  for (*words++ = (char *)path; *arguments && words < last_word;)
    *words++ = *arguments++;
  *words = *variables = NULL;
  return !*environment && !*arguments;
}

int execvp(const char *path, char *const arguments[]) {
  char *words[MOST_WORDS], *variables[MOST_WORDS];
  if (is_emulated(path) && prepare(words, variables, path, arguments, environ))
    return execve(words[0], words, variables);
  return next_execvp(path, arguments);
}

int posix_spawnp(pid_t *child, const char *path, const posix_spawn_file_actions_t *actions,
                 const posix_spawnattr_t *attributes, char *const arguments[], char *const environment[]) {
  char *words[MOST_WORDS], *variables[MOST_WORDS];
  if (is_emulated(path) && prepare(words, variables, path, arguments, environment))
    return next_spawn(child, words[0], actions, attributes, words, variables);
  return next_spawn(child, path, actions, attributes, arguments, environment);
}

// qemu lacks these two. A pipe also reports a bad address instead of crashing.
static ssize_t copy_checked(const struct iovec *own, const struct iovec *others, size_t count, int is_write) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC))
    return -1;
  size_t done = 0;
  for (size_t piece = 0; piece < count; piece++)
    for (size_t at = 0, size; at < others[piece].iov_len; at += size, done += size) {
      char *here = (char *)own->iov_base + done, *there = (char *)others[piece].iov_base + at;
      size = MIN(others[piece].iov_len - at, PIPE_BUF - (size_t)there % PIPE_BUF);
      if (write(ends[1], is_write ? here : there, size) != size || read(ends[0], is_write ? there : here, size) != size)
        goto end;
    }
end:
  close(ends[0]);
  close(ends[1]);
  return done ? done : -1;
}

ssize_t process_vm_readv(pid_t self, const struct iovec *own, size_t one, const struct iovec *others, size_t count, size_t flags) {
  return copy_checked(own, others, count, 0);
}

ssize_t process_vm_writev(pid_t self, const struct iovec *own, size_t one, const struct iovec *others, size_t count, size_t flags) {
  return copy_checked(own, others, count, 1);
}
