// Describes types as numbers in a constant, which layout.py reads back from the compiled object.
//
// A type is its kind and its size, then what the comment beside the kind says.
// MTC_FIELDS lists every member name in the source: each is tried on each struct.
#pragma once

namespace mtc::layout {

enum Kind {
  UNUSABLE, BYTES, BOOLEAN, SIGNED, UNSIGNED, REAL, COMPLEX,
  POINTER,  // whether it points to const, and the type pointed to
  ARRAY,    // the length and the element's type
  RECORD,   // for each member its number, its offset and its type; then -1
};

struct Numbers {
  char tag[16] = "mtc layout here";
  long long count = 0;
  long long values[MTC_MOST_NUMBERS] = {};

  template <class... T> __device__ constexpr void add(T... more) {
    ((values[count++] = (long long)more), ...);
  }
};

template <class T> struct Tagged {
  char tag[32];
  T value;
};

template <class T> __device__ constexpr void describe(Numbers& out);

template <class T> struct Compound { static constexpr Kind kind = UNUSABLE; };
template <class T> struct Compound<T*> : Is<T> { static constexpr Kind kind = POINTER; };
template <class T, size_t N> struct Compound<T[N]> : Is<T> { static constexpr Kind kind = ARRAY; };

#define MTC_VECTOR(vector, element) \
  template <> struct Compound<vector> : Is<element> { static constexpr Kind kind = ARRAY; };
#define MTC_VECTORS(name, element)                          \
  MTC_VECTOR(name##1, element) MTC_VECTOR(name##2, element) \
  MTC_VECTOR(name##3, element) MTC_VECTOR(name##4, element)
MTC_VECTORS(char, signed char) MTC_VECTORS(uchar, unsigned char)
MTC_VECTORS(short, short) MTC_VECTORS(ushort, unsigned short)
MTC_VECTORS(int, int) MTC_VECTORS(uint, unsigned)
MTC_VECTORS(long, long) MTC_VECTORS(ulong, unsigned long)
MTC_VECTORS(longlong, long long) MTC_VECTORS(ulonglong, unsigned long long)
MTC_VECTORS(float, float) MTC_VECTORS(double, double)
MTC_VECTOR(dim3, unsigned)

#if defined(__CUDA_FP16_H__) || defined(MTC_HAS_HALF)
MTC_VECTOR(__half2, __half)
template <class T> constexpr bool is_half = same<T, __half>;
#else
template <class T> constexpr bool is_half = false;
#endif

template <class T, class = void> constexpr bool is_complex = false;
template <class T>
constexpr bool is_complex<T, decltype((void)((T*)0)->imag(), (void)(typename T::value_type*)0)> =
    is_real<typename T::value_type> && sizeof(T) == 2 * sizeof(typename T::value_type);

template <class T> constexpr bool is_const = false;
template <class T> constexpr bool is_const<const T> = true;
template <class T> constexpr bool is_function = !is_const<const T>;  // And references.

template <class T> struct Member {};
template <class T, class Owner> struct Member<T Owner::*> : Enable<!is_function<T>, T> {};

#define MTC_FIELD_READER(number, name)                                    \
  template <class T, class M = typename Member<decltype(&T::name)>::type> \
  __device__ constexpr void field_##number(Numbers& out, int) {           \
    out.add(number, MTC_OFFSET(T, name));                                 \
    describe<Plain<M>>(out);                                              \
  }                                                                       \
  template <class T> __device__ constexpr void field_##number(Numbers&, long) {}
MTC_FIELDS(MTC_FIELD_READER)

template <class T> __device__ constexpr void describe(Numbers& out) {
  if constexpr (same<T, void>) {
    out.add(BYTES, 1);
  } else if constexpr (is_function<T>) {
    out.add(UNUSABLE, 0);
  } else if constexpr (Compound<T>::kind == POINTER) {
    out.add(UNUSABLE, sizeof(T));
  } else if constexpr (Compound<T>::kind == ARRAY) {
    using Element = Plain<typename Compound<T>::type>;
    out.add(ARRAY, sizeof(T), sizeof(T) / sizeof(Element));
    describe<Element>(out);
  } else if constexpr (__is_enum(T)) {
    describe<__underlying_type(T)>(out);
  } else if constexpr (is_integer<T>) {
    out.add(same<T, bool> ? BOOLEAN : T(-1) < T(0) ? SIGNED : UNSIGNED, sizeof(T));
  } else if constexpr (is_real<T> || is_half<T>) {
    out.add(REAL, sizeof(T));
  } else if constexpr (is_complex<T>) {
    out.add(COMPLEX, sizeof(T));
  } else if constexpr (__is_class(T) || __is_union(T)) {
    out.add(__is_polymorphic(T) ? UNUSABLE : RECORD, sizeof(T));
    if constexpr (!__is_polymorphic(T)) {
#define MTC_READ_FIELD(number, name) field_##number<T>(out, 0);
      MTC_FIELDS(MTC_READ_FIELD)
      out.add(-1);
    }
  } else {
    out.add(UNUSABLE, sizeof(T));
  }
}

template <class T> __device__ constexpr void describe_outermost(Numbers& out) {
  if constexpr (Compound<T>::kind == POINTER) {
    out.add(POINTER, sizeof(T), is_const<typename Compound<T>::type>);
    describe<Plain<typename Compound<T>::type>>(out);
  } else {
    describe<T>(out);
  }
}

template <class... T> __device__ constexpr Numbers describe_all() {
  Numbers out;
  (describe_outermost<Plain<T>>(out), ...);
  return out;
}

template <class T> struct Referred : Is<T> {};
template <class T> struct Referred<T&> : Is<T> {};

template <class T> __device__ T& argument(void** all, int index) {
  return *(typename Referred<T>::type*)all[index];
}

}  // namespace mtc::layout
