#include "common.cuh"

// A European call by Monte Carlo. One block prices one option.
__global__ void price_call(float spot, float strike, float rate, float volatility, float years,
                           int paths, unsigned seed, double* price, double* uncertainty) {
  Random random(seed, threadIdx.x);
  float drift = (rate - 0.5f * volatility * volatility) * years;
  float spread = volatility * sqrtf(years);
  double sum = 0, squares = 0;
  for (int path = threadIdx.x; path < paths; path += THREADS) {
    float payoff = fmaxf(spot * expf(drift + spread * random.normal()) - strike, 0.0f);
    sum += payoff;
    squares += payoff * payoff;
  }
  double mean = block_sum(sum) / paths;
  double variance = block_sum(squares) / paths - mean * mean;
  if (threadIdx.x == 0) {
    double discount = exp(-(double)rate * years);
    *price = discount * mean;
    *uncertainty = discount * sqrt(fmax(variance, 0.0) / paths);
  }
}
