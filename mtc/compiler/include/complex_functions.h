// std::abs and its like, for a source that has complex numbers. An unqualified call finds the
// math library's function, or the one in the namespace of its argument.
#pragma once

#define MTC_BY_ARGUMENT(name)                                                 \
  namespace mtc {                                                             \
  template <class... T> __device__ auto by_argument_##name(T... values) {     \
    return name(values...);                                                   \
  }                                                                           \
  }                                                                           \
  namespace mtc_real_or_complex {                                             \
  template <class... T> __device__ auto name(T... values) {                   \
    return mtc::by_argument_##name(values...);                                \
  }                                                                           \
  }
MTC_BY_ARGUMENT(real) MTC_BY_ARGUMENT(imag) MTC_BY_ARGUMENT(abs) MTC_BY_ARGUMENT(arg)
MTC_BY_ARGUMENT(norm) MTC_BY_ARGUMENT(conj) MTC_BY_ARGUMENT(exp) MTC_BY_ARGUMENT(log)
MTC_BY_ARGUMENT(log10) MTC_BY_ARGUMENT(pow) MTC_BY_ARGUMENT(sqrt) MTC_BY_ARGUMENT(sin)
MTC_BY_ARGUMENT(cos) MTC_BY_ARGUMENT(tan) MTC_BY_ARGUMENT(sinh) MTC_BY_ARGUMENT(cosh)
MTC_BY_ARGUMENT(tanh)
