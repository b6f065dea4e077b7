// CUDA for the host's compiler. It includes no system header: that keeps compiling quick, and
// leaves the C library's names free for the kernel to use.
#pragma once

#define MTC_CPU 1
#define __CUDA_ARCH__ 800

#define __global__ inline __attribute__((always_inline))
#define __device__
#define __host__
#define __constant__
#define __managed__
#define __forceinline__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__(bytes) __attribute__((aligned(bytes)))

#ifndef NULL
#define NULL __null
#endif
#define MTC_OFFSET(type, member) __builtin_offsetof(type, member)
#define MTC_INFINITY __builtin_inff()
#define MTC_NAN __builtin_nanf("")

// A template costs nothing until it is used, and yields to a function of the same name.
#define MTC_BUILTIN template <class = void> inline

typedef __SIZE_TYPE__ size_t;
typedef __PTRDIFF_TYPE__ ptrdiff_t;

#include <types.h>

#include <cpu/vectors.h>
#include <cpu/runtime.h>
#include <cpu/math.h>
#include <cpu/intrinsics.h>
#include <cpu/atomics.h>
#if MTC_COOPERATIVE
#include <cpu/fibers.h>
#include <cpu/warps.h>
#else
#include <cpu/loop.h>
#endif
