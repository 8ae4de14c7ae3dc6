// AMD's intrinsics, as LLVM's AMDGPU guide and the instruction set manuals define them.

// Every thread calls this first, and it writes the same for every block.
HELPER(void, begin, u32 kernel_id) {
  struct block *own = block();
  struct amd_launch *launch = &own->amd;
  if (launch->packet.dimensions != 0) return;
  launch->kernel_id = kernel_id;
  for (int axis = 0; axis < 3; axis++) {
    launch->packet.size[axis] = launch->hidden.size[axis] = own->size[axis];
    launch->packet.grid[axis] = own->grid[axis] * own->size[axis];
    launch->hidden.blocks[axis] = own->grid[axis];
    if (axis == 0 || launch->packet.grid[axis] > 1) launch->packet.dimensions = launch->hidden.dimensions = axis + 1;
  }
  launch->packet.shared_bytes = own->shared_bytes;
  launch->hidden.dynamic_shared_bytes = own->dynamic_shared_bytes;
}

#define INTRINSIC(name, type, result, ...) REPLACE("llvm.amdgcn." name, type, __VA_ARGS__) { return result; }
#define BY_AXIS(name, array) \
  INTRINSIC(name ".x", u32, array[0], void) INTRINSIC(name ".y", u32, array[1], void) INTRINSIC(name ".z", u32, array[2], void)
BY_AXIS("workitem.id", self()->index)
BY_AXIS("workgroup.id", block()->index)
INTRINSIC("dispatch.ptr", void *, &block()->amd.packet, void)
INTRINSIC("implicitarg.ptr", void *, &block()->amd.hidden, void)
INTRINSIC("lds.kernel.id", u32, block()->amd.kernel_id, void)
INTRINSIC("wavefrontsize", u32, LANES, void)
INTRINSIC("is.shared", bool, is_shared(address), void *address)
INTRINSIC("is.private", bool, (u64)address - SLOT_START < STACK_SLOT, void *address)
INTRINSIC("s.memrealtime", u64, nanoseconds(), void)
INTRINSIC("s.memtime", u64, cycles(), void)

REPLACE("llvm.amdgcn.s.sendmsg.rtn.i64", u64, u32 message) {
  enum { GET_REAL_TIME = 0x83 };
  if (message != GET_REAL_TIME) fail("sent a message to the hardware, which the virtual GPU lacks");
  return nanoseconds();
}

// A thread that also spins on a value pauses when it reads that.
REPLACE("llvm.amdgcn.s.sleep", void, u32 time) {
  if (self()->has_slept) wait(SLEEP, 0, 0);
  self()->has_slept = 1;
}
REPLACE("llvm.amdgcn.endpgm", void, void) { exit_thread(); }
REPLACE("llvm.amdgcn.s.waitcnt", void, u32 counters) {}
REPLACE("llvm.amdgcn.s.barrier", void, void) { wait(BARRIER, 0, 0); }
// The retargeter's name for a barrier that the compiler has marked as one for all threads.
REPLACE("llvm.amdgcn.s.barrier.aligned", void, void) { wait(ALIGNED_BARRIER, 0, 0); }
REPLACE("llvm.amdgcn.wave.barrier", void, void) { converge(0); }

static u64 lanes_below(void) { return ((u64)1 << lane()) - 1; }
INTRINSIC("mbcnt.lo", u32, base + __builtin_popcount(mask & lanes_below()), u32 mask, u32 base)
INTRINSIC("mbcnt.hi", u32, base + __builtin_popcount(mask & lanes_below() >> 32), u32 mask, u32 base)
INTRINSIC("ballot.i32", u32, converge(vote)->value, bool vote)
INTRINSIC("ballot.i64", u64, converge(vote)->value, bool vote)

// A lane that takes no part reads as zero.
static u64 read_lane(u64 value, u32 source) {
  struct thread *thread = converge(value);
  return thread->subject >> source % LANES & 1 ? thread->offers[source % LANES] : 0;
}

static u64 read_first_lane(u64 value) {
  struct thread *thread = converge(value);
  return thread->offers[__builtin_ctzll(thread->subject)];
}

INTRINSIC("ds.bpermute", u32, read_lane(value, byte / 4), u32 byte, u32 value)
#define LANE_READS(suffix, type, bits) \
  INTRINSIC("readlane." suffix, type, BITS_AS(type, (bits)read_lane(BITS_AS(bits, x), source)), type x, u32 source) \
  INTRINSIC("readfirstlane." suffix, type, BITS_AS(type, (bits)read_first_lane(BITS_AS(bits, x))), type x)
LANE_READS("i32", u32, u32) LANE_READS("i64", u64, u64) LANE_READS("f32", float, u32) LANE_READS("f64", double, u64)

// What AMD's math library is made of. An approximate instruction gets the exact result.
#define UNARY(name, result) \
  INTRINSIC(name ".f16", _Float16, result, _Float16 x) \
  INTRINSIC(name ".f32", float, result, float x) INTRINSIC(name ".f64", double, result, double x)
UNARY("rcp", 1 / x)
UNARY("rsq", 1 / __builtin_sqrt(x))
UNARY("sqrt", __builtin_sqrt(x))
UNARY("log", __builtin_log2(x))
UNARY("exp2", __builtin_exp2(x))

static double below_one(double x, double epsilon) {
  return x != x ? x : __builtin_isinf(x) ? __builtin_nan("") : __builtin_fmin(x - __builtin_floor(x), 1 - epsilon / 2);
}
INTRINSIC("fract.f32", float, below_one(x, __FLT_EPSILON__), float x)
INTRINSIC("fract.f64", double, below_one(x, __DBL_EPSILON__), double x)
INTRINSIC("fmed3.f32", float, __builtin_fmaxf(__builtin_fminf(x, y), __builtin_fminf(__builtin_fmaxf(x, y), z)),
          float x, float y, float z)

// The math library sets only the rounding mode, for single or for double precision.
REPLACE("llvm.amdgcn.s.setreg", void, u32 field, u32 mode) {
  enum { SINGLE_ROUNDING = 0x801, DOUBLE_ROUNDING = 0x881 };
  if (field != SINGLE_ROUNDING && field != DOUBLE_ROUNDING) fail("set a hardware register, which the virtual GPU lacks");
  __builtin_set_flt_rounds((mode + TO_NEAREST) % 4);
}

// Gives 53 bits of 2/pi, those that matter for reducing `x`, for the sine of a large number.
REPLACE("llvm.amdgcn.trig.preop.f64", double, double x, u32 segment) {
  static const u64 two_over_pi[21] = {
    0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041, 0xfe5163abdebbc561, 0xb7246e3a424dd2e0,
    0x06492eea09d1921c, 0xfe1deb1cb129a73e, 0xe88235f52ebb4484, 0xe99c7026b45f7e41, 0x3991d639835339f4,
    0x9c845f8bbdf9283b, 0x1ff897ffde05980f, 0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d,
    0x7527bac7ebe5f17b, 0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b0000};
  i32 exponent = BITS_AS(u64, x) >> 52 & 0x7ff;
  i32 shift = 53 * (segment & 31) + (exponent > 1077 ? exponent - 1077 : 0);
  if (shift > 1200) return 0;
  u128 window = (u128)two_over_pi[shift / 64] << 64 | two_over_pi[shift / 64 + 1];
  return __builtin_ldexp((u64)(window << shift % 64 >> 75), -53 - shift + (exponent >= 1968 ? 128 : 0));
}

// The device libraries use empty assembly to hide a value from the optimiser.
REPLACE("asm ", u32, u32 value) { return value; }
