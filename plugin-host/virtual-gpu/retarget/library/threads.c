// Requests to the engine, and the helpers whose calls the retargeter inserts.

// A thread pauses after this many atomic operations in a row, in case it is waiting for another.
#define POLLS_PER_PAUSE 256

HELPER(void, fail, const char *what) {
  self()->request = FAIL;
  self()->subject = (u64)what;
  block()->suspend(self());
  __builtin_unreachable();
}

// The next block uses the same record, so the thread first leaves every call that it is in.
static void exit_thread(void) {
  self()->depth = 0;
  self()->request = EXIT;
  block()->suspend(self());
  __builtin_unreachable();
}

// The retargeter numbers every call that can lead here.
HELPER(struct thread *, wait, enum request request, u64 subject, u64 value) {
  struct thread *thread = self();
  thread->request = request;
  thread->subject = subject;
  thread->value = value;
  if (request < EXCHANGE) thread->polls = 0;
  thread->block->suspend(thread);
  return thread;
}

// An exchange between the lanes that are together. Loops that can lead here get a call of `rejoin`.
HELPER(struct thread *, converge, u64 value) { return wait(LOCKSTEP ? CONVERGE : CONVERGE_LOOSELY, 0, value); }
HELPER(void, rejoin, void) { converge(0); }

HELPER(void, enter, u32 call) {
  struct thread *thread = self();
  if (thread->depth < PATH_LENGTH) thread->path[thread->depth] = call;
  thread->depth++;
}

HELPER(void, leave, void) { self()->depth--; }

HELPER(void, poll, void) {
  if (++self()->polls >= POLLS_PER_PAUSE) wait(PAUSE, 0, 0);
}

// Follows each atomic or volatile read.
HELPER(void, has_read, const void *address, u64 value) {
  struct thread *thread = self();
  bool has_slept = thread->has_slept;
  thread->has_slept = 0;
  if (thread->last_read[0] == (u64)address && thread->last_read[1] == value) {
    wait(!has_slept ? SPIN : is_shared(address) ? SLEEP_ON_SHARED : SLEEP, 0, 0);
    return;
  }
  thread->last_read[0] = (u64)address;
  thread->last_read[1] = value;
  poll();
}

// Follows a release fence on AMD. In the device runtime's barrier one lane waits for the other
// warps, and the rest of its warp run on to such a fence, where lockstep would have held them.
HELPER(void, has_released, void) { wait(CONVERGE_LOOSELY, 0, 0); }

HELPER(char *, shared_address, u32 offset) { return block()->shared + offset; }
HELPER(u32, shared_offset, char *address) { return address - block()->shared; }
HELPER(char *, stack_address, u32 offset) { return (char *)SLOT_START + offset % STACK_SLOT; }
HELPER(u32, stack_offset, char *address) { return (u64)address % STACK_SLOT; }

// Its own frame lies below its caller's, and `bytes` more are about to be taken.
__attribute__((noinline)) HELPER(void, check_stack, u64 bytes) {
  if (bytes > STACK_LIMIT || STACK_TOP - STACK_POINTER + bytes > STACK_LIMIT)
    fail("overflowed its stack of " STACK_LIMIT_TEXT "\n  help: look for endless recursion, or a large local array");
}

static u64 nanoseconds(void) {
  extern int clock_gettime(int, void *);
  struct { i64 seconds, nanoseconds; } now;
  clock_gettime(1 /* CLOCK_MONOTONIC */, &now);
  poll();
  return now.seconds * 1000000000 + now.nanoseconds;
}

// Locks back off by this counter. In a checked image it must not make one run differ from the next.
static u64 cycles(void) {
  static u64 count;
  if (!CHECKED) return nanoseconds();
  poll();
  return count += 1000;
}

REPLACE("llvm.readsteadycounter", u64, void) { return nanoseconds(); }
REPLACE("llvm.trap", void, void) { fail("trapped"); }
REPLACE("llvm.debugtrap", void, void) {}

#define CANONICALIZE(suffix, type) REPLACE("llvm.canonicalize." suffix, type, type x) { return x; }
CANONICALIZE("f16", _Float16) CANONICALIZE("f32", float) CANONICALIZE("f64", double)

// In the order of `__builtin_set_flt_rounds`.
enum rounding { TO_ZERO, TO_NEAREST, UPWARD, DOWNWARD };
