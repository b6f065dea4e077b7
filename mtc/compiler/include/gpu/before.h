// Precedes a kernel and all its includes on a GPU. It makes the kernel a device function that
// takes its block index and grid size from the wrapper, so that one launch can serve many calls.
#pragma once

#ifdef __HIPCC_RTC__
#include <gpu/amd.h>
#else
#include <gpu/nvidia.h>
#endif
#include <types.h>

__shared__ uint3 mtc_block, mtc_grid;
__shared__ bool mtc_quiet;

// A function, so that arguments with side effects are evaluated in both runs.
template <class... T> __device__ int mtc_printf(const char* format, T... values) {
  return mtc_quiet ? 0 : printf(format, values...);
}
#define printf(...) mtc_printf(__VA_ARGS__)

#if MTC_FUSED
#define blockIdx mtc_block
#define gridDim mtc_grid
#endif

#undef __global__
#define __global__ __device__ __forceinline__
#undef __launch_bounds__
#define __launch_bounds__(...)

#ifdef __HIPCC_RTC__
#pragma clang force_cuda_host_device begin
#endif
