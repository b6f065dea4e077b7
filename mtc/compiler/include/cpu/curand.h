// cuRAND's XORWOW and Philox generators, with the same streams and the same states as on a GPU.
#pragma once

namespace mtc::random {

using Count = unsigned long long;

// Marsaglia's xorshift generator, plus a counter.
struct Xorshift {
  unsigned words[5];

  unsigned step() {
    const unsigned oldest = words[0] ^ words[0] >> 2, newest = words[4];
    for (int word = 0; word < 4; ++word) words[word] = words[word + 1];
    return words[4] = newest ^ newest << 4 ^ oldest ^ oldest << 1;
  }
};

// Steps are linear over GF(2), so a jump is known by what it makes of each bit.
struct Jump {
  Xorshift images[160];

  Xorshift operator()(const Xorshift& from) const {
    Xorshift to = {};
    for (int word = 0; word < 5; ++word) {
      for (unsigned rest = from.words[word]; rest; rest &= rest - 1) {
        const Xorshift& image = images[32 * word + __builtin_ctz(rest)];
        for (int part = 0; part < 5; ++part) to.words[part] ^= image.words[part];
      }
    }
    return to;
  }
};

constexpr int subsequence_power = 67;

// The jump by 2^power steps.
__attribute__((noinline)) inline const Jump& jump(int power) {
  static Jump jumps[subsequence_power + 64];
  static int known;
  for (; known <= power; ++known) {
    for (int bit = 0; bit < 160; ++bit) {
      Xorshift& image = jumps[known].images[bit];
      if (known) image = jumps[known - 1](jumps[known - 1].images[bit]);
      else image.words[bit / 32] = 1u << bit % 32, image.step();
    }
  }
  return jumps[power];
}

inline void skip(Xorshift& state, Count count, int power) {
  for (; count; count &= count - 1) state = jump(power + __builtin_ctzll(count))(state);
}

// Philox4x32-10, by Salmon, Moraes, Dror and Shaw.
inline uint4 philox(unsigned __int128 counter, Count whole_key) {
  uint4 x = bits_as<uint4>(counter);
  uint2 key = bits_as<uint2>(whole_key);
  for (int round = 0; round < 10; ++round, key.x += 0x9e3779b9, key.y += 0xbb67ae85) {
    const Count low = 0xd2511f53ULL * x.x, high = 0xcd9e8d57ULL * x.z;
    x = {unsigned(high >> 32) ^ x.y ^ key.x, unsigned(high),
         unsigned(low >> 32) ^ x.w ^ key.y, unsigned(low)};
  }
  return x;
}

}  // namespace mtc::random

typedef struct curandStateXORWOW {
  unsigned counter;
  mtc::random::Xorshift shifter;
  int boxmuller_flag, boxmuller_flag_double;
  float boxmuller_extra;
  double boxmuller_extra_double;
} curandStateXORWOW_t, curandState_t, curandState;

typedef struct curandStatePhilox4_32_10 {
  unsigned __int128 counter;
  unsigned output[4];
  unsigned long long key;
  unsigned position;
  int boxmuller_flag, boxmuller_flag_double;
  float boxmuller_extra;
  double boxmuller_extra_double;
} curandStatePhilox4_32_10_t;

inline unsigned curand(curandState* state) {
  return state->shifter.step() + (state->counter += 362437);
}
inline void skipahead(unsigned long long count, curandState* state) {
  mtc::random::skip(state->shifter, count, 0);
  state->counter += 362437 * (unsigned)count;
}
inline void skipahead_sequence(unsigned long long count, curandState* state) {
  mtc::random::skip(state->shifter, count, mtc::random::subsequence_power);
}
inline void mtc_seed(unsigned long long seed, curandState* state) {
  const unsigned low = 1099087573u * (unsigned(seed) ^ 0xaad26b49);
  const unsigned high = 2591861531u * (unsigned(seed >> 32) ^ 0xf7dcefdd);
  *state = {6615241 + low + high,
            {123456789 + low, 362436069 ^ low, 521288629 + high, 88675123 ^ high, 5783321 + low}};
}

inline void skipahead(unsigned long long count, curandStatePhilox4_32_10* state) {
  state->position += count % 4;
  state->counter += count / 4 + state->position / 4;
  state->position %= 4;
  *(uint4*)state->output = mtc::random::philox(state->counter, state->key);
}
inline unsigned curand(curandStatePhilox4_32_10* state) {
  const unsigned word = state->output[state->position];
  if (++state->position == 4) skipahead(0, state);
  return word;
}
inline void skipahead_sequence(unsigned long long count, curandStatePhilox4_32_10* state) {
  state->counter += (unsigned __int128)count << 64;
  skipahead(0, state);
}
inline void mtc_seed(unsigned long long seed, curandStatePhilox4_32_10* state) {
  *state = {0, {}, seed};
}

template <class S> void curand_init(unsigned long long seed, unsigned long long subsequence,
                                    unsigned long long offset, S* state) {
  mtc_seed(seed, state);
  skipahead_sequence(subsequence, state);
  skipahead(offset, state);
}

template <class S> float curand_uniform(S* state) {
  return curand(state) * 0x1p-32f + 0x1p-33f;
}
template <class S> double mtc_uniform_of_two_words(S* state) {
  const unsigned long long low = curand(state), high = curand(state);
  return (low ^ high << 21) * 0x1p-53 + 0x1p-54;
}
inline double curand_uniform_double(curandState* state) { return mtc_uniform_of_two_words(state); }
inline double curand_uniform_double(curandStatePhilox4_32_10* state) {
  return (curand(state) + 1.0) * 0x1p-32;
}

template <class S> float2 curand_normal2(S* state) {
  const float radius = sqrtf(-2 * logf(curand_uniform(state)));
  const float angle = 6.2831855f * curand_uniform(state);
  return {radius * sinf(angle), radius * cosf(angle)};
}
template <class S> double2 curand_normal2_double(S* state) {
  const double radius = sqrt(-2 * log(mtc_uniform_of_two_words(state)));
  const double half_turns = 2 * mtc_uniform_of_two_words(state);
  return {radius * sinpi(half_turns), radius * cospi(half_turns)};
}

// Normal numbers come in pairs, so every other call returns a spare: `kind` says of what.
template <class T, class F> T mtc_one_of_pair(int kind, int& spare_kind, T& spare, F draw_pair) {
  if (spare_kind == kind) return spare_kind = 0, spare;
  const auto pair = draw_pair();
  spare_kind = kind, spare = pair.y;
  return pair.x;
}

#define MTC_NORMAL(T, suffix)                                                                \
  template <class S> T curand_normal##suffix(S* s) {                                         \
    return mtc_one_of_pair(1, s->boxmuller_flag##suffix, s->boxmuller_extra##suffix,         \
                           [&] { return curand_normal2##suffix(s); });                       \
  }                                                                                          \
  template <class S> T curand_log_normal##suffix(S* s, T mean, T deviation) {                \
    return mtc_one_of_pair(2, s->boxmuller_flag##suffix, s->boxmuller_extra##suffix, [&] {   \
      const T##2 pair = curand_normal2##suffix(s);                                           \
      return T##2{exp(mean + deviation * pair.x), exp(mean + deviation * pair.y)};           \
    });                                                                                      \
  }
MTC_NORMAL(float, )
MTC_NORMAL(double, _double)

// The elements of a braced list are evaluated in order.
inline uint4 curand4(curandStatePhilox4_32_10* state) {
  return {curand(state), curand(state), curand(state), curand(state)};
}
inline float4 curand_uniform4(curandStatePhilox4_32_10* s) {
  return {curand_uniform(s), curand_uniform(s), curand_uniform(s), curand_uniform(s)};
}
inline double2 curand_uniform2_double(curandStatePhilox4_32_10* state) {
  return {mtc_uniform_of_two_words(state), mtc_uniform_of_two_words(state)};
}
inline float4 curand_normal4(curandStatePhilox4_32_10* state) {
  const float2 first = curand_normal2(state), second = curand_normal2(state);
  return {first.x, first.y, second.x, second.y};
}
