// NVIDIA's special registers, barriers, shuffles and votes, as the PTX manual defines them.

HELPER(void, begin, u32 kernel_id) {}

#define REGISTER(name, type, value) REPLACE("llvm.nvvm.read.ptx.sreg." name, type, void) { return value; }
#define REGISTERS(name, array) \
  REGISTER(name ".x", u32, array[0]) REGISTER(name ".y", u32, array[1]) REGISTER(name ".z", u32, array[2])
REGISTERS("tid", self()->index)
REGISTERS("ntid", block()->size)
REGISTERS("ctaid", block()->index)
REGISTERS("nctaid", block()->grid)
REGISTER("warpsize", u32, LANES)
REGISTER("laneid", u32, lane())
REGISTER("warpid", u32, self()->number / LANES)
REGISTER("lanemask.eq", u32, 1u << lane())
REGISTER("lanemask.lt", u32, (1u << lane()) - 1)
REGISTER("lanemask.le", u32, (2u << lane()) - 1)
REGISTER("lanemask.ge", u32, -1u << lane())
REGISTER("lanemask.gt", u32, -2u << lane())
REGISTER("clock", u32, cycles())
REGISTER("clock64", u64, cycles())
REGISTER("globaltimer", u64, nanoseconds())
REGISTER("dynamic_smem_size", u32, block()->dynamic_shared_bytes)

REPLACE("llvm.nvvm.isspacep.shared", bool, void *address) { return is_shared(address); }
REPLACE("llvm.nvvm.isspacep.local", bool, void *address) { return (u64)address - SLOT_START < STACK_SLOT; }
REPLACE("llvm.nvvm.nanosleep", void, u32 time) { wait(SPIN, 0, 0); }
// As `gpuintrin.h` and LLVM's C library write it.
REPLACE("asm nanosleep.u32 64;", void, void) { wait(SPIN, 0, 0); }
REPLACE("llvm.nvvm.exit", void, void) { exit_thread(); }

#define FENCE(scope) REPLACE("llvm.nvvm.membar." scope, void, void) { __atomic_thread_fence(__ATOMIC_SEQ_CST); poll(); }
FENCE("cta") FENCE("gl") FENCE("sys")

// LLVM 21 gave the barriers new names, and applies them to older bitcode too.
#define BARRIER_OF(name, request, subject, ...) \
  REPLACE("llvm.nvvm." name, void, __VA_ARGS__) { wait(request, subject, 0); }
BARRIER_OF("barrier0", ALIGNED_BARRIER, 0, void)
BARRIER_OF("bar.sync", ALIGNED_BARRIER, id, u32 id)
BARRIER_OF("barrier.n", ALIGNED_BARRIER, id, u32 id)
BARRIER_OF("barrier.cta.sync.aligned.all", ALIGNED_BARRIER, id, u32 id)
BARRIER_OF("barrier.sync", BARRIER, id, u32 id)
BARRIER_OF("barrier.cta.sync.all", BARRIER, id, u32 id)
#define COUNTED_BARRIER(name) BARRIER_OF(name, BARRIER, id | (u64)count << 32, u32 id, u32 count)
COUNTED_BARRIER("barrier") COUNTED_BARRIER("barrier.sync.cnt")
COUNTED_BARRIER("barrier.cta.sync.count") COUNTED_BARRIER("barrier.cta.sync.aligned.count")

static u32 count_votes(u32 id, bool vote) { return wait(ALIGNED_BARRIER, id, vote)->value; }
#define VOTING_BARRIER(name, type, result) \
  REPLACE("llvm.nvvm.barrier0." name, u32, u32 vote) { u32 id = 0; return result; } \
  REPLACE("llvm.nvvm.barrier.cta.red." name ".aligned.all", type, u32 id, bool vote) { return result; }
VOTING_BARRIER("popc", u32, count_votes(id, vote))
VOTING_BARRIER("or", bool, count_votes(id, vote) != 0)
VOTING_BARRIER("and", bool, count_votes(id, !vote) == 0)

static struct thread *exchange(u32 mask, u64 value) { return wait(EXCHANGE, mask, value); }

REPLACE("llvm.nvvm.activemask", u32, void) { return converge(0)->subject; }
REPLACE("llvm.nvvm.bar.warp.sync", void, u32 mask) { exchange(mask, 0); }
REPLACE("llvm.nvvm.vote.ballot.sync", u32, u32 mask, bool vote) { return exchange(mask, vote)->value; }
REPLACE("llvm.nvvm.vote.any.sync", bool, u32 mask, bool vote) { return exchange(mask, vote)->value != 0; }
REPLACE("llvm.nvvm.vote.all.sync", bool, u32 mask, bool vote) { return exchange(mask, !vote)->value == 0; }
REPLACE("llvm.nvvm.vote.uni.sync", bool, u32 mask, bool vote) {
  struct thread *thread = exchange(mask, vote);
  return thread->value == 0 || thread->value == thread->subject;
}

static u32 match_any(u32 mask, u64 value) {
  struct thread *thread = exchange(mask, value);
  u32 same = 0;
  for (u32 other = 0; other < LANES; other++) same |= (u32)(thread->offers[other] == value) << other;
  return same & thread->subject;
}
REPLACE("llvm.nvvm.match.any.sync.i32", u32, u32 mask, u32 value) { return match_any(mask, value); }
REPLACE("llvm.nvvm.match.any.sync.i64", u32, u32 mask, u64 value) { return match_any(mask, value); }

// The mask, and in the upper half a flag, if all lanes gave the same value.
static u64 match_all(u32 mask, u64 value) {
  u32 same = match_any(mask, value);
  return same == self()->subject ? mask | (u64)1 << 32 : 0;
}
REPLACE("llvm.nvvm.match.all.sync.i32p", u64, u32 mask, u32 value) { return match_all(mask, value); }
REPLACE("llvm.nvvm.match.all.sync.i64p", u64, u32 mask, u64 value) { return match_all(mask, value); }

#define REDUCTION(name, type, combined) \
  REPLACE("llvm.nvvm.redux.sync." name, type, type x, u32 mask) { \
    struct thread *thread = exchange(mask, x); \
    for (u32 others = thread->subject & ~(1u << lane()); others; others &= others - 1) { \
      type y = thread->offers[__builtin_ctz(others)]; \
      x = combined; \
    } \
    return x; \
  }
REDUCTION("add", u32, x + y) REDUCTION("and", u32, x & y) REDUCTION("or", u32, x | y) REDUCTION("xor", u32, x ^ y)
REDUCTION("min", i32, x < y ? x : y) REDUCTION("umin", u32, x < y ? x : y)
REDUCTION("max", i32, x > y ? x : y) REDUCTION("umax", u32, x > y ? x : y)

// `limits` has the last lane of a segment in its low bits, and the segment's mask from bit 8.
#define SHUFFLE_OF(name, type, source_lane, is_inside) \
  REPLACE("llvm.nvvm.shfl.sync." name, type, u32 mask, type value, i32 distance, i32 limits) { \
    i32 own = lane(), b = distance & 31, segment = limits >> 8 & 31; \
    i32 bound = (own & segment) | (limits & 31 & ~segment), source = source_lane; \
    struct thread *thread = exchange(mask, BITS_AS(u32, value)); \
    return is_inside ? BITS_AS(type, (u32)thread->offers[source]) : value; \
  }
#define SHUFFLE(mode, ...) SHUFFLE_OF(mode ".i32", u32, __VA_ARGS__) SHUFFLE_OF(mode ".f32", float, __VA_ARGS__)
SHUFFLE("up", own - b, source >= bound)
SHUFFLE("down", own + b, source <= bound)
SHUFFLE("bfly", own ^ b, source <= bound)
SHUFFLE("idx", (own & segment) | (b & ~segment), source <= bound)

// Before LLVM 21 these two were intrinsics.
#define WRAPPING_ATOMIC(name, next) \
  REPLACE("llvm.nvvm.atomic.load." name ".32", u32, u32 *address, u32 limit) { \
    u32 old = __atomic_load_n(address, __ATOMIC_RELAXED); \
    while (!__atomic_compare_exchange_n(address, &old, next, 1, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED)) {} \
    has_read(address, old); \
    return old; \
  }
WRAPPING_ATOMIC("inc", old >= limit ? 0 : old + 1)
WRAPPING_ATOMIC("dec", old == 0 || old > limit ? limit : old - 1)
