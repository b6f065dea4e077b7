// The PTX instructions that assembly.py translates.
#pragma once

namespace mtc_ptx {

using namespace mtc;

using s8 = signed char;
using s16 = short;
using s32 = int;
using s64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using b8 = u8;
using b16 = u16;
using b32 = u32;
using b64 = u64;
using f32 = float;
using f64 = double;

// Bits without a type. A signed integer is extended to fill them.
struct Register {
  u64 bits = 0;

  template <class T> Register(T value) {
    if constexpr (is_integer<T> || __is_enum(T)) bits = (u64)value;
    else __builtin_memcpy(&bits, &value, sizeof(T));
  }
  template <class T> T as() const {
    T value;
    __builtin_memcpy(&value, &bits, sizeof(T));
    return value;
  }
  template <class T> void copy_to(T& target) const { target = as<Plain<T>>(); }
};

inline Register laneid() {
  return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32;
}
inline Register lanemask_eq() { return 1u << laneid().bits; }
inline Register lanemask_lt() { return (1u << laneid().bits) - 1; }
inline Register lanemask_le() { return (2u << laneid().bits) - 1; }
inline Register lanemask_gt() { return ~u32(lanemask_le().bits); }
inline Register lanemask_ge() { return ~u32(lanemask_lt().bits); }
inline Register clock64() { return ::clock64(); }
inline Register clock() { return u32(::clock64()); }

template <class T, class... R> void ld(u64 address, R&... registers) {
  const T* next = (const T*)address;
  ((registers = *next++), ...);
}
template <class T, class... R> void st(u64 address, R... registers) {
  T* next = (T*)address;
  ((*next++ = registers.template as<T>()), ...);
}

template <class T> T lowest_bits(unsigned count) {
  return count < 8 * sizeof(T) ? (T(1) << count) - 1 : ~T(0);
}
template <class T> T bfe_(T word, T start, T length) {
  return u8(start) < 8 * sizeof(T) ? word >> u8(start) & lowest_bits<T>(u8(length)) : 0;
}
template <class T> T bfi_(T field, T word, T start, T length) {
  if (u8(start) >= 8 * sizeof(T)) return word;
  T mask = lowest_bits<T>(u8(length)) << u8(start);
  return (word & ~mask) | (field << u8(start) & mask);
}

// The parts share `width` bits, the first one lowest.
template <class... R> void unpack(u64 width, Register whole, R&... parts) {
  u64 length = width / sizeof...(R), start = 0;
  ((parts = bfe_(whole.bits, start, length), start += length), ...);
}
template <class... R> void pack(u64 width, Register& whole, R... parts) {
  u64 length = width / sizeof...(R), start = 0;
  ((whole = bfi_(parts.bits, whole.bits, start, length), start += length), ...);
}

template <class T> T mov_(T x) { return x; }
template <class T> T not_(T x) { return ~x; }
template <class To> To cvt_(float x) { return saturated<To>(::rintf(x)); }
template <class To, class From> To cvt_(From x) { return saturated<To>(::rint(double(x))); }

// Unlike __byte_perm, it spreads a byte's sign where the selector's fourth bit is set.
inline u32 prmt_(u32 low, u32 high, u32 selector) {
  u32 word = __byte_perm(low, high, selector);
  for (u32 i = 0; i < 4; ++i) {
    if (selector >> 4 * i & 8) word = bfi_(-bfe_(word, 8 * i + 7, 1u), word, 8 * i, 8u);
  }
  return word;
}

inline u32 lop3_(u32 a, u32 b, u32 c, u32 table) {
  u32 word = 0;
  for (int row = 0; row < 8; ++row) {
    if (table >> row & 1) word |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  }
  return word;
}

// For instructions with .ftz, which take subnormal numbers for zeros.
inline float ftz(float x) { return ::fabsf(x) < 0x1p-126f ? ::copysignf(0, x) : x; }

inline float ex2_(float x) { return ::exp2f(x); }
inline float lg2_(float x) { return ::log2f(x); }
inline float rcp_(float x) { return 1 / x; }
inline float sqrt_(float x) { return ::sqrtf(x); }
inline float rsqrt_(float x) { return ::rsqrtf(x); }
inline float sin_(float x) { return ::sinf(x); }
inline float cos_(float x) { return ::cosf(x); }
inline float tanh_(float x) { return ::tanhf(x); }

}  // namespace mtc_ptx
