// The parts of <algorithm> and <functional> that device code uses.
#pragma once

namespace mtc_std {

template <class T> __device__ constexpr T min(T a, T b) { return b < a ? b : a; }
template <class T> __device__ constexpr T max(T a, T b) { return a < b ? b : a; }

template <class T> __device__ constexpr T clamp(T value, T low, T high) {
  return value < low ? low : high < value ? high : value;
}

template <class T> __device__ constexpr void swap(T& a, T& b) {
  T first = a;
  a = b;
  b = first;
}

#define MTC_OPERATOR(name, Result, op)                                                       \
  template <class T = void> struct name {                                                    \
    __device__ constexpr Result operator()(const T& a, const T& b) const { return a op b; }  \
  };                                                                                         \
  template <> struct name<void> {                                                            \
    template <class A, class B>                                                              \
    __device__ constexpr auto operator()(const A& a, const B& b) const { return a op b; }    \
  };
MTC_OPERATOR(plus, T, +) MTC_OPERATOR(minus, T, -) MTC_OPERATOR(multiplies, T, *)
MTC_OPERATOR(divides, T, /) MTC_OPERATOR(less, bool, <) MTC_OPERATOR(greater, bool, >)
MTC_OPERATOR(equal_to, bool, ==)

}  // namespace mtc_std
