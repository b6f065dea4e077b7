// Random numbers and sums that repeat bit for bit, so that two runs of a call can be compared.
#pragma once

// SplitMix64. Each pair of seed and stream starts at an unrelated point of its cycle.
struct Random {
  unsigned long long state;

  __device__ Random(unsigned long long seed, unsigned long long stream) : state(seed) {
    state = bits() + stream;
    state = bits();
  }

  __device__ unsigned long long bits() {
    unsigned long long z = state += 0x9E3779B97F4A7C15ull;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ull;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBull;
    return z ^ (z >> 31);
  }

  // Above 0, and at most 1.
  __device__ float uniform() { return (float)((unsigned)(bits() >> 40) + 1) / 16777216.0f; }

  __device__ float normal() {
    float radius = sqrtf(-2.0f * logf(uniform()));
    return radius * cosf(6.2831853f * uniform());
  }
};

constexpr int THREADS = 128;

// Every thread of a block of THREADS gets the sum of all their values, added in a fixed order.
__device__ inline double block_sum(double value) {
  __shared__ double partial[THREADS];
  __syncthreads();  // An earlier sum may still be being read.
  partial[threadIdx.x] = value;
  __syncthreads();
  if (threadIdx.x < 8)
    for (int i = threadIdx.x + 8; i < THREADS; i += 8) partial[threadIdx.x] += partial[i];
  __syncthreads();
  double sum = 0;
  for (int i = 0; i < 8; i++) sum += partial[i];
  return sum;
}
