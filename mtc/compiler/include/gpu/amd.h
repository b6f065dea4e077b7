// What CUDA sources expect and hiprtc doesn't give them.
#pragma once

#define __CUDA_ARCH__ 800
#define MTC_OFFSET(type, member) __builtin_offsetof(type, member)
#define MTC_INFINITY __builtin_inff()
#define MTC_NAN __builtin_nanf("")
#ifndef NULL
#define NULL __null
#endif
#undef __align__
#define __align__(bytes) __attribute__((aligned(bytes)))
#undef __forceinline__
#define __forceinline__ __attribute__((always_inline))
#define __trap() __builtin_trap()
#ifndef assert
#define assert(...) ((__VA_ARGS__) ? (void)0 : __builtin_trap())
#endif

typedef __PTRDIFF_TYPE__ ptrdiff_t;
// Some releases of ROCm define these, as other types than CUDA code does.
#define int64_t mtc_own_int64_t
#define uint64_t mtc_own_uint64_t
// hiprtc has scraps of the standard library built in, which clash with the real headers.
#define std mtc_own_std

// Templates, so that they yield to a ROCm that has them.
#define MTC_EXTREMES(prefix, T)                                                        \
  template <class = void> __device__ T prefix##min(T a, T b) { return b < a ? b : a; } \
  template <class = void> __device__ T prefix##max(T a, T b) { return b > a ? b : a; }
MTC_EXTREMES(u, unsigned) MTC_EXTREMES(ll, long long) MTC_EXTREMES(ull, unsigned long long)

#define MTC_BLOCK_SCOPE(name) \
  template <class... T> __device__ auto name##_block(T... all) { return name(all...); }
MTC_BLOCK_SCOPE(atomicAdd) MTC_BLOCK_SCOPE(atomicSub) MTC_BLOCK_SCOPE(atomicExch)
MTC_BLOCK_SCOPE(atomicMin) MTC_BLOCK_SCOPE(atomicMax) MTC_BLOCK_SCOPE(atomicCAS)
MTC_BLOCK_SCOPE(atomicInc) MTC_BLOCK_SCOPE(atomicDec)
MTC_BLOCK_SCOPE(atomicAnd) MTC_BLOCK_SCOPE(atomicOr) MTC_BLOCK_SCOPE(atomicXor)

// CUDA code is written for warps of 32, so a wavefront of 64 is shown to it as two such warps.
#define warpSize 32

namespace mtc {
__device__ inline unsigned ballot_of_half(int vote) { return __ballot(vote) >> (__lane_id() & 32); }
}  // namespace mtc

#define MTC_SHUFFLE(name)                                                        \
  template <class T> __device__ T mtc##name(T value, int step, int width = 32) { \
    unsigned words[(sizeof(T) + 3) / 4] = {};                                    \
    __builtin_memcpy(words, (const void*)&value, sizeof(T));                     \
    for (unsigned& word : words) word = name(word, step, width);                 \
    __builtin_memcpy((void*)&value, words, sizeof(T));                           \
    return value;                                                                \
  }
MTC_SHUFFLE(__shfl) MTC_SHUFFLE(__shfl_up) MTC_SHUFFLE(__shfl_down) MTC_SHUFFLE(__shfl_xor)

// A wavefront's lanes run in step, so only memory needs ordering.
__device__ inline void mtc_syncwarp(unsigned = ~0u) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

template <class T> __device__ unsigned mtc_match_any(unsigned mask, T value) {
  unsigned equals = 0;
  for (int lane = 0; lane < 32; ++lane) equals |= unsigned(mtc__shfl(value, lane) == value) << lane;
  return equals & mask & mtc::ballot_of_half(1);
}

#define __shfl(...) mtc__shfl(__VA_ARGS__)
#define __shfl_up(...) mtc__shfl_up(__VA_ARGS__)
#define __shfl_down(...) mtc__shfl_down(__VA_ARGS__)
#define __shfl_xor(...) mtc__shfl_xor(__VA_ARGS__)
#define __shfl_sync(mask, ...) mtc__shfl(__VA_ARGS__)
#define __shfl_up_sync(mask, ...) mtc__shfl_up(__VA_ARGS__)
#define __shfl_down_sync(mask, ...) mtc__shfl_down(__VA_ARGS__)
#define __shfl_xor_sync(mask, ...) mtc__shfl_xor(__VA_ARGS__)
#define __ballot(...) mtc::ballot_of_half(__VA_ARGS__)
#define __any(...) (__ballot(__VA_ARGS__) != 0)
#define __all(...) (!__any(!(__VA_ARGS__)))
#define __activemask(...) mtc::ballot_of_half(1)
#define __ballot_sync(mask, ...) (mtc::ballot_of_half(__VA_ARGS__) & (mask))
#define __any_sync(mask, ...) (__ballot_sync(mask, __VA_ARGS__) != 0)
#define __all_sync(mask, ...) (!__any_sync(mask, !(__VA_ARGS__)))
#define __match_any_sync(...) mtc_match_any(__VA_ARGS__)
#define __syncwarp(...) mtc_syncwarp(__VA_ARGS__)
