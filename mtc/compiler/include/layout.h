// Describes types as numbers in a constant, which layout.py reads back from the compiled object.
//
// A type is its kind and its size, then what the comment beside the kind says.
// MTC_FIELDS lists every member name in the source: each is tried on each struct.
#pragma once

namespace mtc::layout {

enum Kind {
  UNUSABLE, BYTES, BOOLEAN, SIGNED, UNSIGNED, REAL, COMPLEX,
  POINTER,    // whether it points to const, and the type pointed to
  ARRAY,      // the length and the element's type
  RECORD,     // for each member its number, its offset and its type; then -1
  REFERENCE,  // as for a pointer
  TEXTURE,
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

// Behind a pointer, further pointers are unusable.
template <class T, bool behind_pointer> __device__ constexpr void describe(Numbers& out);

template <class T> struct Compound { static constexpr Kind kind = UNUSABLE; };
template <class T> struct Compound<T*> : Is<T> { static constexpr Kind kind = POINTER; };
template <class T> struct Compound<T&> : Is<T> { static constexpr Kind kind = REFERENCE; };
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

template <class T> constexpr bool is_half = false;
#if defined(__CUDA_FP16_H__) || defined(MTC_HAS_HALF)
MTC_VECTOR(__half2, __half)
template <> constexpr bool is_half<__half> = true;
#endif
#ifdef MTC_HAS_TORCH
template <> constexpr bool is_half<at::Half> = true;
#endif
#ifdef MTC_HAS_TEXTURES
template <> struct Compound<textures::Texture> { static constexpr Kind kind = TEXTURE; };
#endif

#define MTC_IS_VALID(test, expression)                          \
  template <class T, class = void> constexpr bool test = false; \
  template <class T> constexpr bool test<T, decltype((void)(expression))> = true;
#define MTC_BIT_FIELD_TESTS(number, name) \
  MTC_IS_VALID(has_##number, ((T*)0)->name + 0) MTC_IS_VALID(has_address_##number, &T::name)
#define MTC_OR_HAS_BIT_FIELD(number, name) || (has_##number<T> && !has_address_##number<T>)
MTC_BIT_FIELDS(MTC_BIT_FIELD_TESTS)
MTC_IS_VALID(is_complete, sizeof(T))
MTC_IS_VALID(is_random_state, &T::boxmuller_flag)

// Only some of its members could be described, and NumPy would lose the rest as padding.
template <class T>
constexpr bool is_opaque = is_random_state<T> MTC_BIT_FIELDS(MTC_OR_HAS_BIT_FIELD);

template <class T, class = void> constexpr bool is_complex = false;
template <class T>
constexpr bool is_complex<T, decltype((void)((T*)0)->imag(), (void)(typename T::value_type*)0)> =
    is_real<typename T::value_type> && sizeof(T) == 2 * sizeof(typename T::value_type);

template <class T> constexpr bool is_const = false;
template <class T> constexpr bool is_const<const T> = true;
template <class T> constexpr bool is_function = !is_const<const T>;  // And references.

template <class T> struct Member {};
template <class T, class Owner> struct Member<T Owner::*> : Enable<!is_function<T>, T> {};

#define MTC_FIELD_READER(number, name)                                                         \
  template <class T, bool behind_pointer, class M = typename Member<decltype(&T::name)>::type> \
  __device__ constexpr void field_##number(Numbers& out, int) {                                \
    out.add(number, MTC_OFFSET(T, name));                                                      \
    describe<Plain<M>, behind_pointer>(out);                                                   \
  }                                                                                            \
  template <class T, bool> __device__ constexpr void field_##number(Numbers&, long) {}
MTC_FIELDS(MTC_FIELD_READER)

template <class T, bool behind_pointer> __device__ constexpr void describe(Numbers& out) {
  constexpr Kind kind = Compound<T>::kind;
  if constexpr (same<T, void>) {
    out.add(BYTES, 1);
  } else if constexpr (!behind_pointer && (kind == POINTER || kind == REFERENCE)) {
    using Target = typename Compound<T>::type;
    out.add(kind, sizeof(void*), is_const<Target>);
    describe<Plain<Target>, kind == POINTER || !is_const<Target>>(out);
  } else if constexpr (is_function<T> || !is_complete<T> || same<T, mtc_host_only>) {
    out.add(UNUSABLE, 0);
  } else if constexpr (kind == TEXTURE) {
    out.add(TEXTURE, sizeof(T));
  } else if constexpr (kind == ARRAY) {
    using Element = Plain<typename Compound<T>::type>;
    out.add(ARRAY, sizeof(T), sizeof(T) / sizeof(Element));
    describe<Element, behind_pointer>(out);
  } else if constexpr (__is_enum(T)) {
    describe<__underlying_type(T), behind_pointer>(out);
  } else if constexpr (is_integer<T>) {
    out.add(same<T, bool> ? BOOLEAN : T(-1) < T(0) ? SIGNED : UNSIGNED, sizeof(T));
  } else if constexpr (is_real<T> || is_half<T>) {
    out.add(REAL, sizeof(T));
  } else if constexpr (is_complex<T>) {
    out.add(COMPLEX, sizeof(T));
  } else if constexpr (__is_class(T) || __is_union(T)) {
    out.add(__is_polymorphic(T) ? UNUSABLE : RECORD, sizeof(T));
#define MTC_READ_FIELD(number, name) field_##number<T, behind_pointer>(out, 0);
    if constexpr (!is_opaque<T>) { MTC_FIELDS(MTC_READ_FIELD) }
    out.add(-1);
  } else {
    out.add(UNUSABLE, sizeof(T));
  }
}

template <class... T> __device__ constexpr Numbers describe_all() {
  Numbers out;
  (describe<Plain<T>, false>(out), ...);
  return out;
}

template <class T> __device__ T& argument(void** all, int index) {
  return *(typename Referred<T>::type*)all[index];
}

}  // namespace mtc::layout
