// CUDA's math library, on top of the host's.
#pragma once

namespace mtc {
template <class T> constexpr bool is_number = is_real<T> || is_integer<T> || __is_enum(T);
// Arguments that are not all float, or all double, are computed in double.
template <class R, class... T> using IfNumbers = If<(is_number<T> && ...), R>;
}  // namespace mtc

// `name` for double, and `name` and `namef` for float.
#define MTC_UNARY_AS(name, in_float, in_double)                             \
  MTC_BUILTIN float name##f(float x) { return in_float; }                   \
  MTC_BUILTIN float name(float x) { return in_float; }                      \
  MTC_BUILTIN double name(double x) { return in_double; }                   \
  template <class T> inline mtc::If<mtc::is_integer<T>, double> name(T x) { \
    return name((double)x);                                                 \
  }
#define MTC_UNARY(name) MTC_UNARY_AS(name, __builtin_##name##f(x), __builtin_##name(x))
#define MTC_DERIVED(name, expression)                            \
  MTC_BUILTIN double mtc_##name(double x) { return expression; } \
  MTC_UNARY_AS(name, mtc_##name(x), mtc_##name(x))

MTC_UNARY(sqrt) MTC_UNARY(cbrt) MTC_UNARY(fabs) MTC_UNARY(floor) MTC_UNARY(ceil) MTC_UNARY(trunc)
MTC_UNARY(round) MTC_UNARY(rint) MTC_UNARY(nearbyint) MTC_UNARY(exp) MTC_UNARY(exp2)
MTC_UNARY(expm1) MTC_UNARY(log) MTC_UNARY(log2) MTC_UNARY(log10) MTC_UNARY(log1p) MTC_UNARY(logb)
MTC_UNARY(sin) MTC_UNARY(cos) MTC_UNARY(tan) MTC_UNARY(asin) MTC_UNARY(acos) MTC_UNARY(atan)
MTC_UNARY(sinh) MTC_UNARY(cosh) MTC_UNARY(tanh) MTC_UNARY(asinh) MTC_UNARY(acosh) MTC_UNARY(atanh)
MTC_UNARY(erf) MTC_UNARY(erfc) MTC_UNARY(tgamma) MTC_UNARY(lgamma)

#define MTC_BINARY_AS(name, in_float, in_double)                                   \
  MTC_BUILTIN float name##f(float x, float y) { return in_float; }                 \
  MTC_BUILTIN float name(float x, float y) { return in_float; }                    \
  MTC_BUILTIN double name(double x, double y) { return in_double; }                \
  template <class A, class B> inline mtc::IfNumbers<double, A, B> name(A a, B b) { \
    double x = a, y = b;                                                           \
    return in_double;                                                              \
  }
#define MTC_BINARY(name) MTC_BINARY_AS(name, __builtin_##name##f(x, y), __builtin_##name(x, y))

MTC_BINARY(pow) MTC_BINARY(atan2) MTC_BINARY(hypot) MTC_BINARY(fmod) MTC_BINARY(remainder)
MTC_BINARY(copysign) MTC_BINARY(fdim) MTC_BINARY(nextafter)
// Written out because the library's are calls, which keep a loop from being vectorised.
MTC_BINARY_AS(fmin, y < x || x != x ? y : x, y < x || x != x ? y : x)
MTC_BINARY_AS(fmax, y > x || x != x ? y : x, y > x || x != x ? y : x)
MTC_BINARY_AS(rhypot, 1 / hypotf(x, y), 1 / __builtin_hypot(x, y))
MTC_BUILTIN float pow(float x, int y) { return __builtin_powf(x, y); }

MTC_BUILTIN float fmaf(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
template <class A, class B, class C, class R = decltype(A() * B() + C() + 0.f)>
inline mtc::IfNumbers<R, A, B, C> fma(A x, B y, C z) {
  if constexpr (mtc::same<R, float>) return __builtin_fmaf(x, y, z);
  return __builtin_fma(x, y, z);
}

#define MTC_EXTREME(name, op)                                                            \
  template <class A, class B, class R = decltype(A() + B())>                             \
  constexpr mtc::IfNumbers<R, A, B> name(A a, B b) {                                     \
    return (R)b op (R)a || a != a ? b : a;                                               \
  }                                                                                      \
  MTC_BUILTIN unsigned u##name(unsigned a, unsigned b) { return name(a, b); }            \
  MTC_BUILTIN long long ll##name(long long a, long long b) { return name(a, b); }        \
  MTC_BUILTIN unsigned long long ull##name(unsigned long long a, unsigned long long b) { \
    return name(a, b);                                                                   \
  }
MTC_EXTREME(min, <)
MTC_EXTREME(max, >)

MTC_BUILTIN int abs(int x) { return __builtin_abs(x); }
MTC_BUILTIN long abs(long x) { return __builtin_labs(x); }
MTC_BUILTIN long long abs(long long x) { return __builtin_llabs(x); }
MTC_BUILTIN float abs(float x) { return __builtin_fabsf(x); }
MTC_BUILTIN double abs(double x) { return __builtin_fabs(x); }
MTC_BUILTIN long labs(long x) { return __builtin_labs(x); }
MTC_BUILTIN long long llabs(long long x) { return __builtin_llabs(x); }

#define MTC_TEST(name) \
  template <class T> inline mtc::IfNumbers<bool, T> name(T x) { return __builtin_##name(x + 0.f); }
MTC_TEST(isnan) MTC_TEST(isinf) MTC_TEST(isfinite) MTC_TEST(signbit)

// Functions whose signatures differ only in T, which is float or double.
#define MTC_ONE_OF_BOTH(Real, R, name, builtin, parameters, arguments) \
  template <class T = Real> inline R name parameters(Real) { return __builtin_##builtin arguments; }
#define MTC_BOTH(R, name, parameters, arguments)                     \
  MTC_ONE_OF_BOTH(float, R, name##f, name##f, parameters, arguments) \
  MTC_ONE_OF_BOTH(float, R, name, name##f, parameters, arguments)    \
  MTC_ONE_OF_BOTH(double, R, name, name, parameters, arguments)
#define MTC_ALONE(T) (T x)
#define MTC_WITH_INT(T) (T x, int y)
#define MTC_WITH_INT_POINTER(T) (T x, int* y)
#define MTC_WITH_POINTER(T) (T x, T* y)
#define MTC_WITH_QUOTIENT(T) (T x, T y, int* z)
MTC_BOTH(long, lrint, MTC_ALONE, (x)) MTC_BOTH(long long, llrint, MTC_ALONE, (x))
MTC_BOTH(long, lround, MTC_ALONE, (x)) MTC_BOTH(long long, llround, MTC_ALONE, (x))
MTC_BOTH(int, ilogb, MTC_ALONE, (x))
MTC_BOTH(T, ldexp, MTC_WITH_INT, (x, y)) MTC_BOTH(T, scalbn, MTC_WITH_INT, (x, y))
MTC_BOTH(T, frexp, MTC_WITH_INT_POINTER, (x, y)) MTC_BOTH(T, modf, MTC_WITH_POINTER, (x, y))
MTC_BOTH(T, remquo, MTC_WITH_QUOTIENT, (x, y, z))
MTC_BUILTIN float nanf(const char*) { return __builtin_nanf(""); }
MTC_BUILTIN double nan(const char*) { return __builtin_nan(""); }

namespace mtc {

constexpr double pi = 3.141592653589793, root_two = 1.4142135623730951;
constexpr double root_pi = 1.772453850905516;

namespace libc {
double first_kind(int order, double x) asm(MTC_SYMBOL(jn));
double second_kind(int order, double x) asm(MTC_SYMBOL(yn));
}  // namespace libc

// sin(pi x + quarter_turns pi / 2), exact at multiples of a half.
MTC_BUILTIN double sine_of_turns(double x, int quarter_turns) {
  x = __builtin_fmod(x, 2);
  if (x != x) return x;
  double halves = __builtin_rint(2 * x), rest = pi * (x - halves / 2);
  int quadrant = (int)halves + quarter_turns;
  double value = quadrant & 1 ? __builtin_cos(rest) : __builtin_sin(rest);
  return quadrant & 2 ? 0 - value : value;
}

MTC_BUILTIN double scaled_erfc(double x) {
  if (x < 10) return __builtin_exp(x * x) * __builtin_erfc(x);
  double fraction = x;
  for (int term = 20; term > 0; --term) fraction = x + term / (2 * fraction);
  return 1 / (root_pi * fraction);
}

// A step of Newton's method towards erf(x) = y, where erfc has too few digits.
MTC_BUILTIN double refine_near_zero(double x, double y) {
  return x - (__builtin_erf(x) - y) * __builtin_exp(x * x) * root_pi / 2;
}

// Newton's method on log erfc, which is concave, so it converges from any start.
MTC_BUILTIN double inverse_erfc(double y) {
  if (y > 1) return -inverse_erfc(2 - y);
  if (!(y > 0)) return y == 0 ? __builtin_inf() : __builtin_nan("");
  double target = __builtin_log(y), x = __builtin_sqrt(-target);
  for (int step = 0; step < 6; ++step) {
    double scaled = scaled_erfc(x);
    x += (__builtin_log(scaled) - x * x - target) * scaled * root_pi / 2;
  }
  return y > 0.5 ? refine_near_zero(x, 1 - y) : x;
}

MTC_BUILTIN double inverse_erf(double y) {
  double size = __builtin_fabs(y), x = inverse_erfc(1 - size);
  return __builtin_copysign(size < 0.5 ? refine_near_zero(x, size) : x, y);
}

MTC_BUILTIN double modified_bessel(int order, double x) {
  double term = order ? x / 2 : 1, sum = term;
  for (int k = 1; __builtin_fabs(term) > 1e-17 * __builtin_fabs(sum); ++k) {
    sum += term *= x * x / (4.0 * k * (k + order));
  }
  return sum;
}

}  // namespace mtc

MTC_UNARY_AS(rsqrt, 1 / __builtin_sqrtf(x), 1 / __builtin_sqrt(x))
MTC_DERIVED(rcbrt, 1 / __builtin_cbrt(x))
MTC_DERIVED(exp10, __builtin_pow(10, x))
MTC_DERIVED(sinpi, mtc::sine_of_turns(x, 0))
MTC_DERIVED(cospi, mtc::sine_of_turns(x, 1))
MTC_DERIVED(erfcx, mtc::scaled_erfc(x))
MTC_DERIVED(erfinv, mtc::inverse_erf(x))
MTC_DERIVED(erfcinv, mtc::inverse_erfc(x))
MTC_DERIVED(normcdf, __builtin_erfc(-x / mtc::root_two) / 2)
MTC_DERIVED(normcdfinv, -mtc::root_two * mtc::inverse_erfc(2 * x))
MTC_DERIVED(cyl_bessel_i0, mtc::modified_bessel(0, x))
MTC_DERIVED(cyl_bessel_i1, mtc::modified_bessel(1, x))
MTC_DERIVED(j0, mtc::libc::first_kind(0, x))
MTC_DERIVED(j1, mtc::libc::first_kind(1, x))
MTC_DERIVED(y0, mtc::libc::second_kind(0, x))
MTC_DERIVED(y1, mtc::libc::second_kind(1, x))

#define MTC_EXTRAS(T, f)                                                                          \
  MTC_BUILTIN T jn##f(int order, T x) { return mtc::libc::first_kind(order, x); }                 \
  MTC_BUILTIN T yn##f(int order, T x) { return mtc::libc::second_kind(order, x); }                \
  MTC_BUILTIN T fdivide##f(T x, T y) { return x / y; }                                            \
  MTC_BUILTIN T norm3d##f(T x, T y, T z) { return hypot(hypot((double)x, y), z); }                \
  MTC_BUILTIN T norm4d##f(T x, T y, T z, T w) { return hypot(hypot((double)x, y), hypot(z, w)); } \
  MTC_BUILTIN T rnorm3d##f(T x, T y, T z) { return 1 / norm3d##f(x, y, z); }                      \
  MTC_BUILTIN T rnorm4d##f(T x, T y, T z, T w) { return 1 / norm4d##f(x, y, z, w); }              \
  MTC_BUILTIN T norm##f(int count, const T* values) {                                             \
    double length = 0;                                                                            \
    for (int index = 0; index < count; ++index) length = hypot(length, values[index]);            \
    return length;                                                                                \
  }                                                                                               \
  MTC_BUILTIN T rnorm##f(int count, const T* values) { return 1 / norm##f(count, values); }
MTC_EXTRAS(double, )
MTC_EXTRAS(float, f)

#define MTC_SINE_AND_COSINE(name, T, sine, cosine) \
  MTC_BUILTIN void name(T x, T* s, T* c) { *s = sine(x), *c = cosine(x); }
MTC_SINE_AND_COSINE(sincos, double, sin, cos) MTC_SINE_AND_COSINE(sincospi, double, sinpi, cospi)
MTC_SINE_AND_COSINE(sincos, float, sin, cos) MTC_SINE_AND_COSINE(sincospi, float, sinpi, cospi)
MTC_SINE_AND_COSINE(sincosf, float, sin, cos) MTC_SINE_AND_COSINE(sincospif, float, sinpi, cospi)
MTC_SINE_AND_COSINE(__sincosf, float, sin, cos)
