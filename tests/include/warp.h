// What the lanes of a warp can do together, in device code. On a CPU a warp has one lane.
#pragma once

#include <stdint.h>

#if !defined(__NVPTX__) && !defined(__AMDGPU__)
#include <dlfcn.h>
#include <unistd.h>
#endif

#pragma omp begin declare target

#if defined(__NVPTX__)

static inline int warp_size(void) { return 32; }
static inline int warp_lane(void) { return __nvvm_read_ptx_sreg_laneid(); }
static inline uint64_t warp_active(void) { return __nvvm_activemask(); }
static inline void warp_meet(uint64_t lanes) { __nvvm_bar_warp_sync(lanes); }
static inline int warp_any(uint64_t lanes, int x) { return __nvvm_vote_any_sync(lanes, x); }
static inline void warp_fence(void) { __nvvm_membar_sys(); }
static inline void warp_pause(int round) {}

#elif defined(__AMDGPU__)

static inline int warp_size(void) { return __builtin_amdgcn_wavefrontsize(); }
static inline int warp_lane(void) {
  return __builtin_amdgcn_mbcnt_hi(~0u, __builtin_amdgcn_mbcnt_lo(~0u, 0));
}
static inline uint64_t warp_active(void) { return __builtin_amdgcn_read_exec(); }
static inline void warp_meet(uint64_t lanes) { __builtin_amdgcn_wave_barrier(); }
static inline int warp_any(uint64_t lanes, int x) {
#if __AMDGCN_WAVEFRONT_SIZE == 64
  return (__builtin_amdgcn_ballot_w64(x) & lanes) != 0;
#else
  return (__builtin_amdgcn_ballot_w32(x) & lanes) != 0;
#endif
}
static inline void warp_fence(void) { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, ""); }
static inline void warp_pause(int round) { __builtin_amdgcn_s_sleep(2); }

#else

// A stand-in driver runs this code for the GPU that it pretends to be.
static inline int warp_size(void) {
  static int known;
  int size = __atomic_load_n(&known, __ATOMIC_RELAXED);
  if (!size) {
    size = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD)            ? 32
           : dlopen("libhsa-runtime64.so.1", RTLD_LAZY | RTLD_NOLOAD) ? 64
                                                                      : 1;
    __atomic_store_n(&known, size, __ATOMIC_RELAXED);
  }
  return size;
}
static inline int warp_lane(void) { return 0; }
static inline uint64_t warp_active(void) { return 1; }
static inline void warp_meet(uint64_t lanes) {}
static inline int warp_any(uint64_t lanes, int x) { return x; }
static inline void warp_fence(void) { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
// Those who have waited long leave the cores to the one that is being served.
static inline void warp_pause(int round) { usleep(20 << (round < 8 ? round : 8)); }

#endif

static inline int warp_is_first(uint64_t lanes) { return warp_lane() == __builtin_ctzll(lanes); }

#pragma omp end declare target
