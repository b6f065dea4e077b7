// Follows a kernel on a GPU, and gives the wrapper back what before.h took.
#pragma once
#pragma pack()

#undef blockIdx
#undef gridDim
#undef printf
#undef __global__
#define __global__ __attribute__((global))
#undef __launch_bounds__

#ifdef __HIPCC_RTC__
#pragma clang force_cuda_host_device end
#undef __CUDA_ARCH__
#undef std
#undef int64_t
#undef uint64_t
#undef warpSize
#undef __ballot
#undef __any
#undef __all
#undef __shfl
#undef __shfl_up
#undef __shfl_down
#undef __shfl_xor
#undef __forceinline__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(threads, ...) __attribute__((amdgpu_flat_work_group_size(1, threads)))
#else
#define __launch_bounds__(...) __attribute__((launch_bounds(__VA_ARGS__)))
#endif

#define MTC_KEPT __device__
#define MTC_KERNEL extern "C" __global__
