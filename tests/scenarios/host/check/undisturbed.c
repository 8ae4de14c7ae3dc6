// Correct code that works beside data which is newer on the device, on the same pages. It must run
// as it does without the checker, which must find nothing.
#define _GNU_SOURCE
#include "cases.h"
#include "check.h"
#include <errno.h>
#include <fcntl.h>
#include <fenv.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

// One page, on which only `stale` is mapped.
static struct __attribute__((aligned(4096))) {
  double stale[8];
  char text[64];
  int ends[2], status;
  volatile int count;
  struct stat file;
  struct utsname system;
  struct pollfd poll;
  struct iovec part;
  struct msghdr message;
  pthread_mutex_t mutex;
  pthread_cond_t condition;
  char *words[4];
} page;

static void change(double *p, int n) {
#pragma omp target enter data map(to : p[0 : n])
#pragma omp target
  for (int i = 0; i < n; i++)
    p[i] += 0.1;
}

static void fetch(double *p, int n) {
#pragma omp target exit data map(from : p[0 : n])
  CHECK(p[n - 1] > 0);
}

void system_calls(void) {
  change(page.stale, 8);
  strcpy(page.text, "/dev/null");
  CHECK(stat(page.text, &page.file) == 0 && S_ISCHR(page.file.st_mode));
  CHECK(uname(&page.system) == 0 && strcmp(page.system.sysname, "Linux") == 0);
  CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, page.ends) == 0);
  page.part = (struct iovec){page.text, 4};
  page.message = (struct msghdr){.msg_iov = &page.part, .msg_iovlen = 1};
  CHECK_EQ(sendmsg(page.ends[0], &page.message, 0), 4);
  page.poll = (struct pollfd){page.ends[1], POLLIN};
  CHECK_EQ(poll(&page.poll, 1, -1), 1);
  CHECK_EQ(read(page.ends[1], page.text + 20, 10), 4);
  CHECK(strcmp(page.text + 20, "/dev") == 0);
  CHECK(write(page.ends[0], (void *)16, 1) == -1 && errno == EFAULT);
  page.count = 0;
  CHECK_EQ(errno, EFAULT);
  fetch(page.stale, 8);
}

void stack_and_heap(void) {
  double cells[3] = {0}, *p = calloc(5, sizeof *p);
  change(cells, 3), change(p, 5);
  FILE *file = tmpfile();
  char line[16];
  CHECK(fprintf(file, "%g\n", 1.5) == 4 && fseek(file, 0, SEEK_SET) == 0);
  CHECK(fgets(line, sizeof line, file) && strcmp(line, "1.5\n") == 0);
  fclose(file);
  fetch(cells, 3), fetch(p, 5), free(p);
}

void overwritten_by_the_host(void) {
  enum { N = 20000 };
  double *p = calloc(N, sizeof *p), sum = 0;
  int zeroes = open("/dev/zero", O_RDONLY);
  change(p, N);
  // These store the values that are there already.
  CHECK_EQ(read(zeroes, p, 5000 * sizeof *p), 5000 * sizeof *p);
  memset(p + 5000, 0, 5000 * sizeof *p);
#pragma omp parallel for num_threads(3) schedule(static, 100)
  for (int i = 10000; i < N; i++)
    p[i] = 0;
  for (int i = 0; i < N; i++)
    sum += p[i];
  CHECK(sum == 0);
  close(zeroes), fetch(p, N), free(p);
}

void attached_pointers(void) {
  struct {
    double *data;
    int n;
  } volatile v = {calloc(4, sizeof(double)), 4};
  double *data = v.data;
#pragma omp target data map(to : v) map(tofrom : v.data[0 : 4])
  {
#pragma omp target
    v.data[v.n - 1] = 1;
    CHECK(v.data == data && v.n == 4 && v.data[0] == 0);
  }
  free(data);
}

static void *wait_for_count(void *unused) {
  CHECK_EQ(fegetround(), FE_UPWARD);
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, NULL);
  pthread_mutex_lock(&page.mutex);
  while (page.count == 0)
    pthread_cond_wait(&page.condition, &page.mutex);
  pthread_mutex_unlock(&page.mutex);
  return (void *)read(page.ends[0], page.text, 2);
}

static void count(void *unused) { page.count++; }

static void *wait_for_ever(void *unused) {
  pthread_cleanup_push(count, NULL);
  CHECK(read(page.ends[0], page.text, 2) == 3);
  pthread_cleanup_pop(0);
  return NULL;
}

// The page is closed while a thread is already in a system call that will write there.
void threads(void) {
  pthread_t thread;
  void *result;
  page.count = 0;
  CHECK(pipe(page.ends) == 0);
  fesetround(FE_UPWARD);
  pthread_create(&thread, NULL, wait_for_count, NULL);
  fesetround(FE_TONEAREST);
  change(page.stale, 8), fetch(page.stale, 8);
  pthread_mutex_lock(&page.mutex);
  page.count = 1;
  pthread_cond_signal(&page.condition);
  pthread_mutex_unlock(&page.mutex);
  usleep(10000);
  change(page.stale, 8);
  CHECK_EQ(write(page.ends[1], "ok", 2), 2);
  CHECK(pthread_join(thread, &result) == 0 && result == (void *)2);

  pthread_create(&thread, NULL, wait_for_ever, NULL);
  usleep(10000);
  pthread_cancel(thread);
  CHECK(pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED && page.count == 2);
  fetch(page.stale, 8);
}

static sigjmp_buf recovery;

static void tick(int signal) { page.count += getppid() > 0; }

static void recover(int signal) { siglongjmp(recovery, signal); }

void signals(void) {
  double cells[3] = {0};
  struct sigaction action = {.sa_handler = tick}, old;
  sigset_t others;
  sigfillset(&action.sa_mask), sigfillset(&others), sigdelset(&others, SIGALRM);
  page.count = 0;
  change(page.stale, 8), change(cells, 3);
  sigaction(SIGALRM, &action, NULL);
  CHECK(sigaction(SIGALRM, NULL, &old) == 0 && old.sa_handler == tick);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 3000}, {0, 3000}}, NULL);
  while (page.count < 2) {
  }
  CHECK(sigsuspend(&others) == -1 && errno == EINTR);
  setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);

  volatile char *closed = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(signal(SIGSEGV, recover) != SIG_ERR && signal(SIGTRAP, tick) == SIG_DFL);
  page.count = 0;
  raise(SIGTRAP);
  if (sigsetjmp(recovery, 1) == 0) {
    *closed = 1;
    abort();
  }
  CHECK(page.count == 1 && signal(SIGSEGV, SIG_DFL) == recover);
  fetch(page.stale, 8), fetch(cells, 3);
}

static void exits_with(int code) {
  CHECK(wait(&page.status) > 0 && WIFEXITED(page.status) && WEXITSTATUS(page.status) == code);
}

void processes(void) {
  double cells[3] = {0};
  pid_t child;
  change(page.stale, 8), change(cells, 3);
  page.words[0] = "/bin/sh", page.words[1] = "-c", page.words[2] = strcpy(page.text, "exit 3");
  if (fork() == 0)
    execv(page.words[0], page.words);
  exits_with(3);
  if (vfork() == 0)
    execv(page.words[0], page.words);
  exits_with(3);
  CHECK_EQ(posix_spawn(&child, page.words[0], NULL, NULL, page.words, environ), 0);
  exits_with(3);

  // As one MPI rank takes a message from another.
  char seen[7];
  CHECK(pipe(page.ends) == 0);
  if ((child = fork()) == 0) {
    CHECK_EQ(write(page.ends[1], "", 1), 1);
    pause();
  }
  CHECK_EQ(read(page.ends[0], seen, 1), 1);
  usleep(10000);
  CHECK_EQ(process_vm_readv(child, &(struct iovec){seen, 7}, 1, &(struct iovec){page.text, 7}, 1, 0), 7);
  CHECK(strcmp(seen, "exit 3") == 0 && kill(child, SIGKILL) == 0 && wait(NULL) == child);
  fetch(page.stale, 8), fetch(cells, 3);
}

static void *launch_and_fork(void *unused) {
  for (int round = 0; round < 5; round++) {
    for (int i = 0; i < 10; i++) {
#pragma omp target
      ;
    }
    int status;
    pid_t child = fork();
    if (child == 0)
      _exit(3);
    CHECK(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 3);
  }
  return unused;
}

static void *allocate(void *unused) {
  void *volatile blocks[200];
  for (int round = 0; round < 100; round++) {
    for (int i = 0; i < 200; i++)
      blocks[i] = malloc(64);
    for (int i = 0; i < 200; i++)
      free(blocks[i]);
  }
  return unused;
}

static int in_three_threads(void *routine) {
  pthread_t threads[3];
  for (int i = 0; i < 3; i++)
    CHECK_EQ(pthread_create(&threads[i], NULL, routine, NULL), 0);
  for (int i = 0; i < 3; i++)
    CHECK_EQ(pthread_join(threads[i], NULL), 0);
  return 3;
}

void forks_during_launches(void) { in_three_threads(launch_and_fork); }

// The checker does not follow such a child, whose threads still use its `malloc`.
void threads_after_clone(void) {
  static char stack[1 << 18] __attribute__((aligned(16)));
  CHECK(clone(in_three_threads, stack + sizeof stack, SIGCHLD, allocate) > 0);
  exits_with(3);
}

// The program's own protection of a page outlasts the checker's.
void own_protection(void) {
  double *p = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  int zeroes = open("/dev/zero", O_RDONLY);
  change(p, 8);
  mprotect(p, 4096, PROT_READ);
  change(p, 8);
  CHECK(read(zeroes, p + 100, 1) == -1 && errno == EFAULT);
  mprotect(p, 4096, PROT_READ | PROT_WRITE);
#pragma omp target exit data map(release : p[0 : 8])
  fetch(p, 8), munmap(p, 4096), close(zeroes);
}

MAIN(CASE(system_calls), CASE(stack_and_heap), CASE(overwritten_by_the_host),
     CASE(attached_pointers), CASE(threads), CASE(signals), CASE(processes),
     CASE(forks_during_launches), CASE(threads_after_clone), CASE(own_protection))
