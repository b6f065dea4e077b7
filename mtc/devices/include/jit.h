// What a compiled Python function needs around it, on any device.
#ifdef MTC_ON_GPU
#define MTC_EXPORT extern "C" __device__
#else
#define MTC_EXPORT extern "C"
#endif

// Numba's names for some of the C library.
#define MTC_SPECIAL_FUNCTIONS(T, f, bits)                                                    \
  MTC_EXPORT T mtc_gamma##f(T x) { return tgamma##f(x); }                                    \
  MTC_EXPORT T mtc_nextafter##f(T x, T y) { return nextafter##f(x, y); }                     \
  MTC_EXPORT T mtc_ldexp##f(T x, int power) { return ldexp##f(x, power); }                   \
  MTC_EXPORT T mtc_llvm_ldexp_##bits(T x, int power) { return ldexp##f(x, power); }          \
  MTC_EXPORT T mtc_llvm_powi_##bits(T x, int power) { return pow##f(x, (T)power); }          \
  MTC_EXPORT T mtc_frexp##f(T x, int* power) {                                               \
    *power = 0;                                                                              \
    return x - x == 0 ? frexp##f(x, power) : x;                                              \
  }                                                                                          \
  MTC_EXPORT void mtc_cpow##f(const T* z, const T* w, T* result) {                           \
    double size = hypot((double)z[0], (double)z[1]), angle = atan2((double)z[1], (double)z[0]); \
    double length = pow(size, (double)w[0]), phase = angle * w[0];                           \
    if (w[1] != 0) length /= exp(angle * w[1]), phase += w[1] * log(size);                   \
    result[0] = length * cos(phase), result[1] = length * sin(phase);                        \
  }
MTC_SPECIAL_FUNCTIONS(double, , 64)
MTC_SPECIAL_FUNCTIONS(float, f, 32)

namespace mtc_table {

constexpr i64 UNSEEDED = 1;
constexpr int TWISTER_WORDS = 624;

// The Mersenne Twister behind `np.random.normal()` and `random.random()`, as Numba lays it out.
struct Twister {
  int index;
  unsigned words[TWISTER_WORDS];
  int has_gauss;
  double gauss;
  bool seeded, misused;
};

// Each call has its own pair, so that its numbers don't depend on the calls before it.
#ifdef MTC_ON_GPU
__shared__ Twister* twisters_by_thread[MTC_THREADS];
#define MTC_TWISTERS mtc_table::twisters_by_thread[threadIdx.x]
#else
static Twister* twisters;
#define MTC_TWISTERS mtc_table::twisters
#endif

// Returns 0, or the code of the exception that the call raised.
template <bool draws, class Body>
MTC_INLINE i64 call_with(Body body, const i64* arguments) {
  if constexpr (draws) {
    Twister pair[2];
    for (Twister& each : pair) each.index = TWISTER_WORDS, each.has_gauss = each.seeded = each.misused = 0;
    MTC_TWISTERS = pair;
    i64 code = body(arguments);
    return pair[0].misused || pair[1].misused ? UNSEEDED : code;
  } else {
    return body(arguments);
  }
}

template <bool draws, class Body>
MTC_INLINE void call(const Part& part, i64 row, Body body, i64* arguments, int count) {
  for (int index = 0; index < count; ++index) arguments[index] = part.arguments[index][row];
  if (i64 code = call_with<draws>(body, arguments)) part.damaged[part.first_row + row] = -1 - code;
}

}  // namespace mtc_table

MTC_EXPORT mtc_table::Twister* mtc_get_np_random_state() { return MTC_TWISTERS; }
MTC_EXPORT mtc_table::Twister* mtc_get_py_random_state() { return MTC_TWISTERS + 1; }

MTC_EXPORT void mtc_rnd_init(mtc_table::Twister* twister, unsigned seed) {
  for (int index = 0; index < mtc_table::TWISTER_WORDS; ++index) {
    twister->words[index] = seed;
    seed = 1812433253u * (seed ^ seed >> 30) + index + 1;
  }
  twister->index = mtc_table::TWISTER_WORDS;
  twister->has_gauss = 0;
  twister->seeded = true;
}

MTC_EXPORT void mtc_rnd_shuffle(mtc_table::Twister* twister) {
  constexpr int count = mtc_table::TWISTER_WORDS, middle = 397;
  if (!twister->seeded) {  // The call will fail, but first it must come to an end.
    twister->misused = true;
    mtc_rnd_init(twister, 0);
  }
  unsigned* words = twister->words;
  auto twist = [words](int index, int next, int far) {
    unsigned joined = (words[index] & 0x80000000u) | (words[next] & 0x7fffffffu);
    words[index] = words[far] ^ joined >> 1 ^ (-(joined & 1) & 0x9908b0dfu);
  };
  for (int index = 0; index < count - middle; ++index) twist(index, index + 1, index + middle);
  for (int index = count - middle; index < count - 1; ++index) twist(index, index + 1, index + middle - count);
  twist(count - 1, 0, middle - 1);
}
