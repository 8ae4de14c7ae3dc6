// For a checked image: its calls of the sanitizer. `sanitizer/src/interface.rs` describes each.

struct site { u64 code; };
typedef void *touch_hook(struct site *, void *, u64, void *);

__attribute__((visibility("protected"))) struct {
  touch_hook *touch, *read, *write;
  void (*call)(struct site *, void *), (*arrive)(struct site *), (*fence)(bool), (*lock)(void *, bool);
  void *(*allocate)(u64, u64), (*free)(void *, u64, bool);
  void (*exempt)(u64), (*add_array)(void *, u64), (*remove_arrays)(u64);
} hooks __asm__("sanitizer.hooks");

// One byte before a return address is the call, which has the line of the instruction that it checks.
#define CALLER ((u64)__builtin_return_address(0) - 1)
#define LOCATED(...) __attribute__((noinline)) HELPER(__VA_ARGS__)

#define TOUCH(name, hook) \
  LOCATED(void *, name, struct site *site, void *address, u64 size, void *base) { \
    site->code = CALLER; \
    __attribute__((musttail)) return hooks.hook(site, address, size, base); \
  }
TOUCH(touch, touch) TOUCH(touch_to_read, read) TOUCH(touch_to_write, write)

LOCATED(void, call, struct site *site, void *function) {
  site->code = CALLER;
  hooks.call(site, function);
}

LOCATED(void, arrive, struct site *site) {
  site->code = CALLER;
  hooks.arrive(site);
}

LOCATED(void *, allocate, u64 size) { return hooks.allocate(size, CALLER); }
LOCATED(void, release, void *memory) { hooks.free(memory, CALLER, 0); }
LOCATED(void, release_shared, void *memory, u64 size) { hooks.free(memory, CALLER, 1); }

HELPER(void, exempt, u64 memory) { hooks.exempt(memory); }
HELPER(void, fence, u32 is_for_team) { hooks.fence(is_for_team); }
HELPER(void, add_array, void *start, u64 size) { hooks.add_array(start, size); }
HELPER(void, remove_arrays, u64 count) { hooks.remove_arrays(count); }

// LLVM 19's device runtime for NVIDIA lacks these two, so that no program with `critical` would get
// as far as being checked.
REPLACE("_ZN4impl15setCriticalLockEP10omp_lock_t", void, u32 *lock) {
  while (*lock) wait(SPIN, 0, 0);
  *lock = 1;
  hooks.lock(lock, 1);
}

REPLACE("_ZN4impl17unsetCriticalLockEP10omp_lock_t", void, u32 *lock) {
  hooks.lock(lock, 0);
  *lock = 0;
}
