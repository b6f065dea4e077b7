// The functions that are single instructions on a GPU.
#pragma once

namespace mtc {

template <class To, class From> inline To bits_as(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy((void*)&to, &from, sizeof to);
  return to;
}

// A GPU's conversions saturate.
template <class To, class From> inline To saturated(From x) {
  constexpr To lowest = To(-1) < 0 ? To(1ULL << (8 * sizeof(To) - 1)) : 0, highest = ~lowest;
  if (x != x) return sizeof(To) == 8 || sizeof(From) == 8 ? To(1ULL << (8 * sizeof(To) - 1)) : 0;
  return x <= (double)lowest ? lowest : x >= (double)highest ? highest : (To)x;
}

enum Rounding { rn, rz, ru, rd };

// Moves `nearest` to the neighbour that `mode` asks for. `excess` has the sign of exact - nearest.
template <Rounding mode, class T, class E> inline T directed(T nearest, E excess) {
  bool up = excess > 0 && (mode == ru || (mode == rz && nearest < 0));
  bool down = excess < 0 && (mode == rd || (mode == rz && nearest > 0));
  return up || down ? nextafter(nearest, T(up ? MTC_INFINITY : -MTC_INFINITY)) : nearest;
}

template <Rounding mode, class To, class From> inline To narrowed(From x) {
  To nearest = (To)x;
  if constexpr (is_integer<From>) return directed<mode>(nearest, (__int128)x - (__int128)nearest);
  return directed<mode>(nearest, x - (double)nearest);
}

template <class T> inline T error_of_sum(T x, T y) {
  T sum = x + y, part = sum - x;
  if (isinf(sum) && isfinite(x) && isfinite(y)) return -sum;
  return (x - (sum - part)) + (y - part);
}

template <Rounding mode, class T> inline T sum(T x, T y) {
  return directed<mode>(x + y, error_of_sum(x, y));
}
template <Rounding mode, class T> inline T product(T x, T y) {
  return directed<mode>(x * y, mode == rn ? 0 : fma(x, y, -(x * y)));
}
template <Rounding mode, class T> inline T quotient(T x, T y) {
  return directed<mode>(x / y, mode == rn ? 0 : fma(-(x / y), y, x) * copysign(T(1), y));
}
template <Rounding mode, class T> inline T root(T x) {
  return directed<mode>(sqrt(x), mode == rn ? 0 : fma(-sqrt(x), sqrt(x), x));
}
template <Rounding mode, class T> inline T multiply_add(T x, T y, T z) {
  T nearest = fma(x, y, z);
  if constexpr (mode == rn) return nearest;
  // The exact error of a fused multiply-add, after Boldo and Muller.
  T high = x * y, low = fma(x, y, -high), inner = z + low, outer = high + inner;
  T excess = (outer - nearest) + error_of_sum(high, inner) + error_of_sum(z, low);
  return directed<mode>(nearest, excess);
}

}  // namespace mtc

#define MTC_ROUNDED_ARITHMETIC(T, letter, mode)                                             \
  MTC_BUILTIN T __##letter##add_##mode(T x, T y) { return mtc::sum<mtc::mode>(x, y); }      \
  MTC_BUILTIN T __##letter##sub_##mode(T x, T y) { return mtc::sum<mtc::mode>(x, -y); }     \
  MTC_BUILTIN T __##letter##mul_##mode(T x, T y) { return mtc::product<mtc::mode>(x, y); }  \
  MTC_BUILTIN T __##letter##div_##mode(T x, T y) { return mtc::quotient<mtc::mode>(x, y); } \
  MTC_BUILTIN T __##letter##rcp_##mode(T x) { return mtc::quotient<mtc::mode>(T(1), x); }   \
  MTC_BUILTIN T __##letter##sqrt_##mode(T x) { return mtc::root<mtc::mode>(x); }

#define MTC_ROUNDED_CONVERSIONS(name, I, mode, to_whole)                                           \
  MTC_BUILTIN I __float2##name##_##mode(float x) { return mtc::saturated<I, float>(to_whole(x)); } \
  MTC_BUILTIN I __double2##name##_##mode(double x) { return mtc::saturated<I>(to_whole(x)); }      \
  MTC_BUILTIN float __##name##2float_##mode(I x) { return mtc::narrowed<mtc::mode, float>(x); }    \
  MTC_BUILTIN double __##name##2double_##mode(I x) { return mtc::narrowed<mtc::mode, double>(x); }

#define MTC_ROUNDED(mode, to_whole)                                                                \
  MTC_ROUNDED_ARITHMETIC(float, f, mode)                                                           \
  MTC_ROUNDED_ARITHMETIC(double, d, mode)                                                          \
  MTC_ROUNDED_CONVERSIONS(int, int, mode, to_whole)                                                \
  MTC_ROUNDED_CONVERSIONS(uint, unsigned, mode, to_whole)                                          \
  MTC_ROUNDED_CONVERSIONS(ll, long long, mode, to_whole)                                           \
  MTC_ROUNDED_CONVERSIONS(ull, unsigned long long, mode, to_whole)                                 \
  MTC_BUILTIN float __double2float_##mode(double x) { return mtc::narrowed<mtc::mode, float>(x); } \
  MTC_BUILTIN float __fmaf_##mode(float x, float y, float z) {                                     \
    return mtc::multiply_add<mtc::mode>(x, y, z);                                                  \
  }                                                                                                \
  MTC_BUILTIN double __fma_##mode(double x, double y, double z) {                                  \
    return mtc::multiply_add<mtc::mode>(x, y, z);                                                  \
  }
MTC_ROUNDED(rn, rint)
MTC_ROUNDED(rz, trunc)
MTC_ROUNDED(ru, ceil)
MTC_ROUNDED(rd, floor)

#define MTC_FAST(name) MTC_BUILTIN float __##name(float x) { return name(x); }
MTC_FAST(sinf) MTC_FAST(cosf) MTC_FAST(tanf) MTC_FAST(tanhf) MTC_FAST(expf) MTC_FAST(exp10f)
MTC_FAST(logf) MTC_FAST(log2f) MTC_FAST(log10f)
MTC_BUILTIN float __powf(float x, float y) { return powf(x, y); }
MTC_BUILTIN float __fdividef(float x, float y) { return x / y; }
MTC_BUILTIN float __frsqrt_rn(float x) { return rsqrt((double)x); }
MTC_BUILTIN float __saturatef(float x) { return x > 1 ? 1 : x > 0 ? x : 0; }

#define MTC_REINTERPRET(name, To, From) MTC_BUILTIN To name(From x) { return mtc::bits_as<To>(x); }
MTC_REINTERPRET(__float_as_int, int, float) MTC_REINTERPRET(__int_as_float, float, int)
MTC_REINTERPRET(__float_as_uint, unsigned, float) MTC_REINTERPRET(__uint_as_float, float, unsigned)
MTC_REINTERPRET(__double_as_longlong, long long, double)
MTC_REINTERPRET(__longlong_as_double, double, long long)
MTC_BUILTIN int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
MTC_BUILTIN int __double2loint(double x) { return __double_as_longlong(x); }
MTC_BUILTIN double __hiloint2double(int high, int low) {
  return __longlong_as_double((unsigned long long)high << 32 | (unsigned)low);
}

MTC_BUILTIN int __popc(unsigned x) { return __builtin_popcount(x); }
MTC_BUILTIN int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
MTC_BUILTIN int __clz(int x) { return x ? __builtin_clz(x) : 32; }
MTC_BUILTIN int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
MTC_BUILTIN int __ffs(int x) { return __builtin_ffs(x); }
MTC_BUILTIN int __ffsll(long long x) { return __builtin_ffsll(x); }
MTC_BUILTIN unsigned long long __brevll(unsigned long long x) {
  x = (x >> 1 & 0x5555555555555555) | (x & 0x5555555555555555) << 1;
  x = (x >> 2 & 0x3333333333333333) | (x & 0x3333333333333333) << 2;
  return __builtin_bswap64((x >> 4 & 0x0f0f0f0f0f0f0f0f) | (x & 0x0f0f0f0f0f0f0f0f) << 4);
}
MTC_BUILTIN unsigned __brev(unsigned x) { return __brevll(x) >> 32; }

MTC_BUILTIN int __mul24(int x, int y) {
  return (long long)(int((unsigned)x << 8) >> 8) * (int((unsigned)y << 8) >> 8);
}
MTC_BUILTIN unsigned __umul24(unsigned x, unsigned y) { return (x & 0xffffff) * (y & 0xffffff); }
MTC_BUILTIN int __mulhi(int x, int y) { return (long long)x * y >> 32; }
MTC_BUILTIN unsigned __umulhi(unsigned x, unsigned y) { return (unsigned long long)x * y >> 32; }
MTC_BUILTIN long long __mul64hi(long long x, long long y) { return (__int128)x * y >> 64; }
MTC_BUILTIN unsigned long long __umul64hi(unsigned long long x, unsigned long long y) {
  return (unsigned __int128)x * y >> 64;
}
MTC_BUILTIN int __hadd(int x, int y) { return ((long long)x + y) >> 1; }
MTC_BUILTIN int __rhadd(int x, int y) { return ((long long)x + y + 1) >> 1; }
MTC_BUILTIN unsigned __uhadd(unsigned x, unsigned y) { return ((long long)x + y) >> 1; }
MTC_BUILTIN unsigned __urhadd(unsigned x, unsigned y) { return ((long long)x + y + 1) >> 1; }
MTC_BUILTIN unsigned __sad(int x, int y, unsigned z) { return llabs((long long)x - y) + z; }
MTC_BUILTIN unsigned __usad(unsigned x, unsigned y, unsigned z) {
  return llabs((long long)x - y) + z;
}

MTC_BUILTIN unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned shift) {
  return ((unsigned long long)high << 32 | low) >> min(shift, 32u);
}
MTC_BUILTIN unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift) {
  return __funnelshift_rc(low, high, 32 - min(shift, 32u));
}
MTC_BUILTIN unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return __funnelshift_rc(low, high, shift & 31);
}
MTC_BUILTIN unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return __funnelshift_lc(low, high, shift & 31);
}
MTC_BUILTIN unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  unsigned long long bytes = (unsigned long long)high << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
  return result;
}

#define MTC_DOT(T, Packed)                                                \
  MTC_BUILTIN T __dp4a(Packed a, Packed b, T sum) {                       \
    return sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;           \
  }                                                                       \
  MTC_BUILTIN T __dp4a(T a, T b, T sum) {                                 \
    return __dp4a(mtc::bits_as<Packed>(a), mtc::bits_as<Packed>(b), sum); \
  }
MTC_DOT(int, char4)
MTC_DOT(unsigned, uchar4)

// Cache hints mean nothing here.
#define MTC_LOAD(name) template <class T> inline T name(const T* address) { return *address; }
#define MTC_STORE(name) \
  template <class T> inline void name(T* address, mtc::Plain<T> value) { *address = value; }
MTC_LOAD(__ldg) MTC_LOAD(__ldca) MTC_LOAD(__ldcg) MTC_LOAD(__ldcs) MTC_LOAD(__ldcv) MTC_LOAD(__ldlu)
MTC_STORE(__stwb) MTC_STORE(__stcg) MTC_STORE(__stcs) MTC_STORE(__stwt)
#ifndef __clang__
#define __builtin_assume(condition) ((void)0)
#endif
