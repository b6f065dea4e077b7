// The complex class of CuPy, Thrust and libcu++, for the CPU and AMD.
#pragma once

namespace thrust {

template <class T> struct alignas(2 * sizeof(T)) complex {
  using value_type = T;

  complex() = default;
  __device__ constexpr complex(T real, T imaginary = 0) : parts{real, imaginary} {}
  template <class U>
  __device__ constexpr complex(const complex<U>& z) : parts{T(z.real()), T(z.imag())} {}

  __device__ constexpr T real() const { return parts[0]; }
  __device__ constexpr T imag() const { return parts[1]; }
  __device__ void real(T value) { parts[0] = value; }
  __device__ void imag(T value) { parts[1] = value; }

  template <class U> __device__ complex& operator+=(U other) { return *this = *this + other; }
  template <class U> __device__ complex& operator-=(U other) { return *this = *this - other; }
  template <class U> __device__ complex& operator*=(U other) { return *this = *this * other; }
  template <class U> __device__ complex& operator/=(U other) { return *this = *this / other; }

#define MTC_FRIEND friend __device__ constexpr
  MTC_FRIEND complex operator+(complex z) { return z; }
  MTC_FRIEND complex operator-(complex z) { return {-z.real(), -z.imag()}; }
  MTC_FRIEND complex operator+(complex a, complex b) {
    return {a.real() + b.real(), a.imag() + b.imag()};
  }
  MTC_FRIEND complex operator-(complex a, complex b) {
    return {a.real() - b.real(), a.imag() - b.imag()};
  }
  MTC_FRIEND complex operator*(complex a, complex b) {
    return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
  }
  MTC_FRIEND complex operator*(complex a, T b) { return {a.real() * b, a.imag() * b}; }
  MTC_FRIEND complex operator*(T a, complex b) { return b * a; }
  MTC_FRIEND complex operator/(complex a, T b) { return {a.real() / b, a.imag() / b}; }
  friend __device__ complex operator/(complex a, complex b) {
    T scale = ::fabs(b.real()) + ::fabs(b.imag());  // Keeps the squares from overflowing.
    complex unit(b.real() / scale, -b.imag() / scale);
    return a / scale * unit / (unit.real() * unit.real() + unit.imag() * unit.imag());
  }
  MTC_FRIEND bool operator==(complex a, complex b) {
    return a.real() == b.real() && a.imag() == b.imag();
  }
  MTC_FRIEND bool operator!=(complex a, complex b) { return !(a == b); }

 private:
  T parts[2];
};

#define MTC_OF_COMPLEX(Result, name) template <class T> __device__ Result name(complex<T> z)
MTC_OF_COMPLEX(T, real) { return z.real(); }
MTC_OF_COMPLEX(T, imag) { return z.imag(); }
MTC_OF_COMPLEX(T, abs) { return ::hypot(z.real(), z.imag()); }
MTC_OF_COMPLEX(T, arg) { return ::atan2(z.imag(), z.real()); }
MTC_OF_COMPLEX(T, norm) { return z.real() * z.real() + z.imag() * z.imag(); }
MTC_OF_COMPLEX(complex<T>, conj) { return {z.real(), -z.imag()}; }

template <class T> __device__ complex<T> polar(T size, T angle = 0) {
  return {size * ::cos(angle), size * ::sin(angle)};
}

MTC_OF_COMPLEX(complex<T>, exp) { return polar(::exp(z.real()), z.imag()); }
MTC_OF_COMPLEX(complex<T>, log) { return {::log(abs(z)), arg(z)}; }
MTC_OF_COMPLEX(complex<T>, log10) { return log(z) / ::log(T(10)); }
MTC_OF_COMPLEX(complex<T>, sqrt) {
  T larger = ::sqrt(abs(z) / 2 + ::fabs(z.real()) / 2);
  T smaller = larger == 0 ? 0 : ::fabs(z.imag()) / (2 * larger);
  bool right = z.real() >= 0;
  return {right ? larger : smaller, ::copysign(right ? smaller : larger, z.imag())};
}
MTC_OF_COMPLEX(complex<T>, sinh) {
  return {::sinh(z.real()) * ::cos(z.imag()), ::cosh(z.real()) * ::sin(z.imag())};
}
MTC_OF_COMPLEX(complex<T>, cosh) {
  return {::cosh(z.real()) * ::cos(z.imag()), ::sinh(z.real()) * ::sin(z.imag())};
}
MTC_OF_COMPLEX(complex<T>, tanh) {
  return ::fabs(z.real()) > 40 ? complex<T>(::copysign(T(1), z.real())) : sinh(z) / cosh(z);
}
MTC_OF_COMPLEX(complex<T>, sin) { return sinh(z * complex<T>(0, 1)) * complex<T>(0, -1); }
MTC_OF_COMPLEX(complex<T>, cos) { return cosh(z * complex<T>(0, 1)); }
MTC_OF_COMPLEX(complex<T>, tan) { return tanh(z * complex<T>(0, 1)) * complex<T>(0, -1); }

template <class T, class U> __device__ complex<T> pow(complex<T> z, U power) {
  if (z == complex<T>(0)) return complex<T>(power) == complex<T>(0) ? 1 : 0;
  return exp(log(z) * complex<T>(power));
}
template <class T> __device__ complex<T> pow(T base, complex<T> power) {
  return pow(complex<T>(base), power);
}

}  // namespace thrust

using thrust::complex;
using thrust::real, thrust::imag, thrust::abs, thrust::arg, thrust::norm, thrust::conj;
using thrust::polar, thrust::exp, thrust::log, thrust::log10, thrust::sqrt, thrust::pow;
using thrust::sin, thrust::cos, thrust::tan, thrust::sinh, thrust::cosh, thrust::tanh;
