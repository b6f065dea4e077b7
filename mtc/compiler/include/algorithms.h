// The parts of <algorithm> and <functional> that device code uses.
#pragma once

namespace mtc_std {

template <class T> __device__ constexpr T min(T a, T b) { return b < a ? b : a; }
template <class T> __device__ constexpr T max(T a, T b) { return a < b ? b : a; }

#define MTC_OF_LIST(name)                                                             \
  template <class T, size_t N> __device__ constexpr T name(const T (&values)[N]) {    \
    T best = values[0];                                                               \
    for (T value : values) best = mtc_std::name(best, value);                         \
    return best;                                                                      \
  }
MTC_OF_LIST(min) MTC_OF_LIST(max)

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
MTC_OPERATOR(less_equal, bool, <=) MTC_OPERATOR(greater_equal, bool, >=)
MTC_OPERATOR(equal_to, bool, ==) MTC_OPERATOR(not_equal_to, bool, !=)
MTC_OPERATOR(logical_and, bool, &&) MTC_OPERATOR(logical_or, bool, ||) MTC_OPERATOR(modulus, T, %)
MTC_OPERATOR(bit_and, T, &) MTC_OPERATOR(bit_or, T, |) MTC_OPERATOR(bit_xor, T, ^)

}  // namespace mtc_std
