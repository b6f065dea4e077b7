// <cuComplex.h>, for the CPU and AMD.
#pragma once

#define MTC_CU_COMPLEX(C, T, f)                                                              \
  typedef T##2 C;                                                                            \
  __device__ inline C make_##C(T real, T imaginary) { return make_##T##2(real, imaginary); } \
  __device__ inline T cuCreal##f(C z) { return z.x; }                                        \
  __device__ inline T cuCimag##f(C z) { return z.y; }                                        \
  __device__ inline T cuCabs##f(C z) { return hypot(z.x, z.y); }                             \
  __device__ inline C cuConj##f(C z) { return make_##C(z.x, -z.y); }                         \
  __device__ inline C cuCadd##f(C a, C b) { return make_##C(a.x + b.x, a.y + b.y); }         \
  __device__ inline C cuCsub##f(C a, C b) { return make_##C(a.x - b.x, a.y - b.y); }         \
  __device__ inline C cuCmul##f(C a, C b) {                                                  \
    return make_##C(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x);                           \
  }                                                                                          \
  __device__ inline C cuCfma##f(C a, C b, C c) { return cuCadd##f(cuCmul##f(a, b), c); }     \
  __device__ inline C cuCdiv##f(C a, C b) {                                                  \
    T scale = fabs(b.x) + fabs(b.y); /* Keeps the squares from overflowing. */               \
    C unit = make_##C(b.x / scale, -b.y / scale);                                            \
    C top = cuCmul##f(make_##C(a.x / scale, a.y / scale), unit);                             \
    T bottom = unit.x * unit.x + unit.y * unit.y;                                            \
    return make_##C(top.x / bottom, top.y / bottom);                                         \
  }
MTC_CU_COMPLEX(cuFloatComplex, float, f)
MTC_CU_COMPLEX(cuDoubleComplex, double, )

typedef cuFloatComplex cuComplex;
#define make_cuComplex make_cuFloatComplex
__device__ inline double2 cuComplexFloatToDouble(float2 z) { return make_double2(z.x, z.y); }
__device__ inline float2 cuComplexDoubleToFloat(double2 z) { return make_float2(z.x, z.y); }
