// The parts of <algorithm> that device code uses.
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

}  // namespace mtc_std
