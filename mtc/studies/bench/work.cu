// Calls of adjustable length, whose results depend on every input, round and thread.
// Scalars are `long long`, which is how CuPy passes a Python int.

__device__ inline unsigned weighted(const unsigned* input, int place) {
  return *input * (2 * place + 3);
}

// Steps a linear congruential generator. Its result has a closed form, which the host checks and
// the compiler can't use.
__device__ inline void work(long long call, long long rounds, unsigned inputs, unsigned* out) {
  unsigned state = ((unsigned)call + inputs) * 0x9e3779b1u;
  state = (state ^ state >> 15) + threadIdx.x;
  const unsigned multiplier = 4 * (unsigned)rounds + 5;
  for (int round = 0; round < (int)rounds; ++round) state = state * multiplier + 1;
  atomicAdd(out, state);
}

extern "C" __global__ void alone(long long call, long long rounds, unsigned* out) {
  work(call, rounds, 0, out);
}

extern "C" __global__ void after_one(long long call, long long rounds, const unsigned* a,
                                     unsigned* out) {
  work(call, rounds, weighted(a, 0), out);
}

extern "C" __global__ void after_two(long long call, long long rounds, const unsigned* a,
                                     const unsigned* b, unsigned* out) {
  work(call, rounds, weighted(a, 0) + weighted(b, 1), out);
}

extern "C" __global__ void after_three(long long call, long long rounds, const unsigned* a,
                                       const unsigned* b, const unsigned* c, unsigned* out) {
  work(call, rounds, weighted(a, 0) + weighted(b, 1) + weighted(c, 2), out);
}

extern "C" __global__ void after_all(long long call, long long rounds, long long width,
                                     const unsigned* level, unsigned* out) {
  unsigned inputs = 0;
  for (int place = 0; place < (int)width; ++place) inputs += weighted(level + place, place);
  work(call, rounds, inputs, out);
}
