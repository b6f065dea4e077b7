// Type traits that every compiler here can use: NVRTC has no standard library.
#pragma once

#ifdef __INT64_TYPE__
typedef __INT64_TYPE__ mtc_int64;
typedef __UINT64_TYPE__ mtc_uint64;
#else
typedef long mtc_int64;
typedef unsigned long mtc_uint64;
#endif

namespace std {}

namespace mtc {

template <class T> struct Is { using type = T; };

template <class T> struct Unqualified : Is<T> {};
template <class T> struct Unqualified<const T> : Is<T> {};
template <class T> struct Unqualified<volatile T> : Is<T> {};
template <class T> struct Unqualified<const volatile T> : Is<T> {};
template <class T> struct Unqualified<T* __restrict__> : Is<T*> {};
template <class T> struct Unqualified<T* const __restrict__> : Is<T*> {};
template <class T> using Plain = typename Unqualified<T>::type;

template <class T> struct Decay : Is<T> {};
template <class T> struct Decay<T[]> : Is<T*> {};
template <class T, size_t N> struct Decay<T[N]> : Is<T*> {};
template <class T> using Decayed = typename Decay<T>::type;

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;
template <class T, class... Options> constexpr bool one_of = (same<T, Options> || ...);
template <class T> constexpr bool is_real = one_of<T, float, double>;
template <class T>
constexpr bool is_integer = one_of<T, bool, char, signed char, unsigned char, short, unsigned short,
                                   int, unsigned, long, unsigned long, long long,
                                   unsigned long long, wchar_t, char16_t, char32_t>;

template <bool, class T = void> struct Enable {};
template <class T> struct Enable<true, T> : Is<T> {};
template <bool condition, class T = void> using If = typename Enable<condition, T>::type;

template <int index, class... T> struct Nth;
template <class First, class... Rest> struct Nth<0, First, Rest...> : Unqualified<First> {};
template <int index, class First, class... Rest>
struct Nth<index, First, Rest...> : Nth<index - 1, Rest...> {};
template <bool first, class A, class B> using Either = typename Nth<!first, A, B>::type;

template <class T> struct Referred : Is<T> {};
template <class T> struct Referred<T&> : Is<T> {};

// Any value of this size.
template <int size, int alignment> struct alignas(alignment) Bytes { unsigned char bytes[size]; };

template <int index, class... T> __device__ Nth<index, T...> parameter_of(void (*kernel)(T...));

}  // namespace mtc

// Stands in for a member's type that only the host has, such as std::vector.
struct mtc_host_only {
  mtc_host_only() = default;
  template <class... T> __device__ constexpr mtc_host_only(T...) {}
};

// Stands in for a kernel's `T**`. Its two members become parameters.
template <class T> struct mtc_rows {
  T* values;
  const long long* offsets;

  __device__ T* operator[](long long row) const {
    if constexpr (mtc::same<mtc::Plain<T>, void>) return (char*)values + offsets[row];
    else return values + offsets[row];
  }
  __device__ T* operator*() const { return (*this)[0]; }
  __device__ mtc_rows operator+(long long rows) const { return {values, offsets + rows}; }
  __device__ void operator+=(long long rows) { offsets += rows; }
};
