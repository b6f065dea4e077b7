// <cuda_fp16.h> and <cuda_bf16.h>, for the CPU and AMD. Each operation is computed in float and
// rounded to nearest, which for + - * / and the square root equals rounding once.
#pragma once

#define MTC_HAS_HALF 1
#define MTC_SHORT __device__ inline

namespace mtc {

template <int fraction_bits> struct ShortFloat {
  static constexpr int bias = (1 << (14 - fraction_bits)) - 1;
  static constexpr unsigned infinity = 0x7fff >> fraction_bits << fraction_bits;

  ShortFloat() = default;
  template <class T, class = If<is_real<T> || is_integer<T>>>
  __device__ ShortFloat(T value) : bits(encode(value)) {}
  template <int other> __device__ explicit ShortFloat(ShortFloat<other> x) : bits(encode(x)) {}

  __device__ operator float() const {
    unsigned size = bits & 0x7fff;
    // Scaling also turns a subnormal into the right float.
    float scale = __int_as_float((254 - bias) << 23);
    float value = __uint_as_float(size << (23 - fraction_bits)) * scale;
    if (size >= infinity) value = size == infinity ? MTC_INFINITY : MTC_NAN;
    return bits >> 15 ? -value : value;
  }

  static __device__ ShortFloat from_bits(unsigned short bits) {
    ShortFloat result;
    result.bits = bits;
    return result;
  }
  __device__ unsigned short to_bits() const { return bits; }

#define MTC_SHORT_ARITHMETIC(op)                                                  \
  friend __device__ ShortFloat operator op(ShortFloat a, ShortFloat b) {          \
    return float(a) op float(b);                                                  \
  }                                                                               \
  template <class T, class = If<is_real<T> || is_integer<T>>>                     \
  friend __device__ auto operator op(ShortFloat a, T b) { return float(a) op b; } \
  template <class T, class = If<is_real<T> || is_integer<T>>>                     \
  friend __device__ auto operator op(T a, ShortFloat b) { return a op float(b); } \
  __device__ ShortFloat& operator op##=(ShortFloat b) { return *this = *this op b; }
  MTC_SHORT_ARITHMETIC(+) MTC_SHORT_ARITHMETIC(-) MTC_SHORT_ARITHMETIC(*) MTC_SHORT_ARITHMETIC(/)
  __device__ ShortFloat operator-() const { return from_bits(bits ^ 0x8000); }

 private:
  unsigned short bits;

  static __device__ unsigned short encode(double value) {
    if (value != value) return 0x7fff;
    long long word = __double_as_longlong(value);
    int exponent = int(word >> 52 & 0x7ff) - 1023;
    if (exponent < 1 - bias) exponent = 1 - bias;
    unsigned size = infinity;
    if (exponent <= bias) {
      double scale = __longlong_as_double((1023LL + fraction_bits - exponent) << 52);
      size = ((exponent + bias - 1) << fraction_bits) + (unsigned)rint(fabs(value) * scale);
    }
    return (word < 0 ? 0x8000 : 0) | size;
  }
};

template <class H> struct alignas(4) ShortPair {
  H x, y;

  ShortPair() = default;
  __device__ ShortPair(H x, H y) : x(x), y(y) {}

#define MTC_PAIR_ARITHMETIC(op)                                       \
  friend __device__ ShortPair operator op(ShortPair a, ShortPair b) { \
    return {a.x op b.x, a.y op b.y};                                  \
  }                                                                   \
  __device__ ShortPair& operator op##=(ShortPair b) { return *this = *this op b; }
  MTC_PAIR_ARITHMETIC(+) MTC_PAIR_ARITHMETIC(-) MTC_PAIR_ARITHMETIC(*) MTC_PAIR_ARITHMETIC(/)
  __device__ ShortPair operator-() const { return {-x, -y}; }
};

}  // namespace mtc

// `h` is the short name, as in __float2half, and `H` the type.
#define MTC_SHORT_INTEGER(h, H, name, I)                        \
  MTC_SHORT H __##name##2##h##_rn(I x) { return x; }            \
  MTC_SHORT I __##h##2##name##_rn(H x) { return (I)rintf(x); }  \
  MTC_SHORT I __##h##2##name##_rz(H x) { return (I)truncf(x); } \
  MTC_SHORT I __##h##2##name##_rd(H x) { return (I)floorf(x); } \
  MTC_SHORT I __##h##2##name##_ru(H x) { return (I)ceilf(x); }

#define MTC_SHORT_UNARY(H, one, two, expression)                   \
  MTC_SHORT H one(H value) { float x = value; return expression; } \
  MTC_SHORT H##2 two(H##2 a) { return {one(a.x), one(a.y)}; }
#define MTC_SHORT_MATH(H, name) MTC_SHORT_UNARY(H, h##name, h2##name, name##f(x))
#define MTC_SHORT_BINARY(H, name, expression)       \
  MTC_SHORT H name(H a, H b) { return expression; } \
  MTC_SHORT H##2 name##2(H##2 a, H##2 b) { return {name(a.x, b.x), name(a.y, b.y)}; }
#define MTC_SHORT_COMPARISON(H, name, op)                                           \
  MTC_SHORT bool __h##name(H a, H b) { return float(a) op float(b); }               \
  MTC_SHORT bool __hb##name##2(H##2 a, H##2 b) { return a.x op b.x && a.y op b.y; } \
  MTC_SHORT H##2 __h##name##2(H##2 a, H##2 b) { return {a.x op b.x, a.y op b.y}; }

#define MTC_SHORT_FLOAT(h, H, fraction_bits)                                                      \
  typedef mtc::ShortFloat<fraction_bits> H;                                                       \
  typedef mtc::ShortPair<H> H##2;                                                                 \
  MTC_SHORT H __float2##h(float x) { return x; }                                                  \
  MTC_SHORT H __float2##h##_rn(float x) { return x; }                                             \
  MTC_SHORT H __double2##h(double x) { return x; }                                                \
  MTC_SHORT float __##h##2float(H x) { return x; }                                                \
  MTC_SHORT H __ushort_as_##h(unsigned short x) { return H::from_bits(x); }                       \
  MTC_SHORT H __short_as_##h(short x) { return H::from_bits(x); }                                 \
  MTC_SHORT unsigned short __##h##_as_ushort(H x) { return x.to_bits(); }                         \
  MTC_SHORT short __##h##_as_short(H x) { return x.to_bits(); }                                   \
  MTC_SHORT_INTEGER(h, H, int, int) MTC_SHORT_INTEGER(h, H, uint, unsigned)                       \
  MTC_SHORT_INTEGER(h, H, short, short) MTC_SHORT_INTEGER(h, H, ushort, unsigned short)           \
  MTC_SHORT_INTEGER(h, H, ll, long long) MTC_SHORT_INTEGER(h, H, ull, unsigned long long)         \
  MTC_SHORT H##2 make_##h##2(H x, H y) { return {x, y}; }                                         \
  MTC_SHORT H##2 __halves2##h##2(H x, H y) { return {x, y}; }                                     \
  MTC_SHORT H##2 __##h##2##h##2(H x) { return {x, x}; }                                           \
  MTC_SHORT H##2 __float2##h##2_rn(float x) { return {x, x}; }                                    \
  MTC_SHORT H##2 __floats2##h##2_rn(float x, float y) { return {x, y}; }                          \
  MTC_SHORT H##2 __float22##h##2_rn(float2 a) { return {a.x, a.y}; }                              \
  MTC_SHORT float2 __##h##22float2(H##2 a) { return make_float2(a.x, a.y); }                      \
  MTC_SHORT float __low2float(H##2 a) { return a.x; }                                             \
  MTC_SHORT float __high2float(H##2 a) { return a.y; }                                            \
  MTC_SHORT H __low2##h(H##2 a) { return a.x; }                                                   \
  MTC_SHORT H __high2##h(H##2 a) { return a.y; }                                                  \
  MTC_SHORT H##2 __low2##h##2(H##2 a) { return {a.x, a.x}; }                                      \
  MTC_SHORT H##2 __high2##h##2(H##2 a) { return {a.y, a.y}; }                                     \
  MTC_SHORT H##2 __lows2##h##2(H##2 a, H##2 b) { return {a.x, b.x}; }                             \
  MTC_SHORT H##2 __highs2##h##2(H##2 a, H##2 b) { return {a.y, b.y}; }                            \
  MTC_SHORT H##2 __lowhigh2highlow(H##2 a) { return {a.y, a.x}; }                                 \
  MTC_SHORT_BINARY(H, __hadd, a + b) MTC_SHORT_BINARY(H, __hsub, a - b)                           \
  MTC_SHORT_BINARY(H, __hmul, a * b) MTC_SHORT_BINARY(H, __hdiv, a / b)                           \
  MTC_SHORT_BINARY(H, __hmin, fminf(a, b)) MTC_SHORT_BINARY(H, __hmax, fmaxf(a, b))               \
  MTC_SHORT H##2 __h2div(H##2 a, H##2 b) { return a / b; }                                        \
  MTC_SHORT H __hfma(H a, H b, H c) { return (double)a * (double)b + (double)c; }                 \
  MTC_SHORT H##2 __hfma2(H##2 a, H##2 b, H##2 c) {                                                \
    return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)};                                        \
  }                                                                                               \
  MTC_SHORT_COMPARISON(H, eq, ==) MTC_SHORT_COMPARISON(H, lt, <) MTC_SHORT_COMPARISON(H, le, <=)  \
  MTC_SHORT_COMPARISON(H, neu, !=) MTC_SHORT_COMPARISON(H, gt, >) MTC_SHORT_COMPARISON(H, ge, >=) \
  MTC_SHORT bool __hne(H a, H b) { return a < b || a > b; }                                       \
  MTC_SHORT bool __hisnan(H x) { return isnan(float(x)); }                                        \
  MTC_SHORT int __hisinf(H x) { return isinf(float(x)) ? (x < 0 ? -1 : 1) : 0; }                  \
  MTC_SHORT_UNARY(H, __hneg, __hneg2, -x) MTC_SHORT_UNARY(H, __habs, __habs2, fabsf(x))           \
  MTC_SHORT_UNARY(H, hrcp, h2rcp, 1 / x)                                                          \
  MTC_SHORT_MATH(H, sqrt) MTC_SHORT_MATH(H, rsqrt) MTC_SHORT_MATH(H, sin) MTC_SHORT_MATH(H, cos)  \
  MTC_SHORT_MATH(H, exp) MTC_SHORT_MATH(H, exp2) MTC_SHORT_MATH(H, exp10) MTC_SHORT_MATH(H, tanh) \
  MTC_SHORT_MATH(H, log) MTC_SHORT_MATH(H, log2) MTC_SHORT_MATH(H, log10)                         \
  MTC_SHORT_MATH(H, floor) MTC_SHORT_MATH(H, ceil) MTC_SHORT_MATH(H, trunc) MTC_SHORT_MATH(H, rint)

#ifdef MTC_CPU  // hiprtc has half built in.
MTC_SHORT_FLOAT(half, __half, 10)
#endif
MTC_SHORT_FLOAT(bfloat16, __nv_bfloat16, 7)

typedef __half half, __nv_half, nv_half;
typedef __half2 half2, __nv_half2, nv_half2;
typedef __nv_bfloat16 nv_bfloat16;
typedef __nv_bfloat162 nv_bfloat162;
