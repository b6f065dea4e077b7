// The parts of PyTorch's C++ library that kernels use, for every device.
#pragma once

#define MTC_HAS_TORCH 1

namespace at {

// Arithmetic is done in float. With a float or a double, the result has that type.
template <class Native> struct alignas(2) Narrow {
  unsigned short x;

  Narrow() = default;
  __device__ Narrow(Native value) { memcpy(&x, &value, 2); }
  template <class T, class = mtc::If<mtc::is_real<T> || mtc::is_integer<T>>>
  __device__ Narrow(T value) : Narrow(Native(float(value))) {}

  __device__ operator Native() const {
    Native value;
    memcpy((void*)&value, &x, 2);
    return value;
  }
  __device__ operator float() const { return float(operator Native()); }
  __device__ Narrow operator-() const { return -float(*this); }

  template <class T>
  using With =
      mtc::If<mtc::is_real<T> || mtc::is_integer<T>, mtc::Either<mtc::is_real<T>, T, Narrow>>;
#define MTC_NARROW_ARITHMETIC(op)                                                               \
  friend __device__ Narrow operator op(Narrow a, Narrow b) { return float(a) op float(b); }     \
  template <class T> friend __device__ With<T> operator op(Narrow a, T b) {                     \
    return With<T>(float(a)) op With<T>(b);                                                     \
  }                                                                                             \
  template <class T> friend __device__ With<T> operator op(T a, Narrow b) {                     \
    return With<T>(a) op With<T>(float(b));                                                     \
  }                                                                                             \
  __device__ Narrow& operator op##=(Narrow b) { return *this = *this op b; }
  MTC_NARROW_ARITHMETIC(+) MTC_NARROW_ARITHMETIC(-)
  MTC_NARROW_ARITHMETIC(*) MTC_NARROW_ARITHMETIC(/)
};
using Half = Narrow<__half>;
using BFloat16 = Narrow<__nv_bfloat16>;

template <class T> struct OpMathType : mtc::Is<T> {};
template <class Native> struct OpMathType<Narrow<Native>> : mtc::Is<float> {};
template <class T> using opmath_type = typename OpMathType<T>::type;
template <class T, bool on_gpu>
using acc_type =
    mtc::Either<mtc::is_integer<T> && !mtc::same<T, bool>, mtc_int64, opmath_type<T>>;

template <class T> struct DefaultPtrTraits {};
template <class T> struct RestrictPtrTraits {};

// A contiguous array. Its two members become parameters.
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits, class I = mtc_int64>
struct TensorAccessor {
  T* values;
  I shape[N];

  __device__ T* data() const { return values; }
  __device__ I size(int axis) const { return shape[axis]; }
  __device__ I stride(int axis) const {
    I elements = 1;
    while (++axis < N) elements *= shape[axis];
    return elements;
  }
  __device__ decltype(auto) operator[](I index) const {
    if constexpr (N == 1) {
      return values[index];
    } else {
      TensorAccessor<T, N - 1, Traits, I> row = {values + index * stride(0)};
      for (int axis = 1; axis < N; ++axis) row.shape[axis - 1] = shape[axis];
      return row;
    }
  }
};
#define MTC_ACCESSOR template <class T, size_t N, template <class> class Traits = DefaultPtrTraits
MTC_ACCESSOR, class I = mtc_int64> using PackedTensorAccessor = TensorAccessor<T, N, Traits, I>;
MTC_ACCESSOR, class I = mtc_int64>
using GenericPackedTensorAccessor = TensorAccessor<T, N, Traits, I>;
MTC_ACCESSOR> using PackedTensorAccessor32 = TensorAccessor<T, N, Traits, int>;
MTC_ACCESSOR> using PackedTensorAccessor64 = TensorAccessor<T, N, Traits>;

}  // namespace at

namespace c10 { using namespace at; }
namespace torch { using namespace at; }

template <class T> __device__ T gpuAtomicAdd(T* address, mtc::Plain<T> value) {
  if constexpr (mtc::one_of<T, long, long long>) {
    return atomicAdd((unsigned long long*)address, (unsigned long long)value);
  } else {
    return atomicAdd(address, value);
  }
}
template <class T> __device__ void gpuAtomicAddNoReturn(T* address, mtc::Plain<T> value) {
  gpuAtomicAdd(address, value);
}
template <class Native>
__device__ at::Narrow<Native> atomicAdd(at::Narrow<Native>* address,
                                        mtc::Plain<at::Narrow<Native>> value) {
  return atomicAdd((Native*)address, value.operator Native());
}
