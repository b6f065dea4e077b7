// European call options priced by Monte Carlo. Nothing here is particular to mtc.

constexpr int THREADS = 128;

__device__ unsigned long long splitmix(unsigned long long* state) {
  unsigned long long z = (*state += 0x9e3779b97f4a7c15ULL);
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9ULL;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebULL;
  return z ^ (z >> 31);
}

// One block. `sums` gets the number of paths, and the sums of their payoffs and squared payoffs.
__global__ void simulate(float spot, float strike, float rate, float volatility, float years,
                         unsigned long long seed, int paths_per_thread, double* sums) {
  __shared__ double payoffs[THREADS], squares[THREADS];
  unsigned long long state = seed * THREADS + threadIdx.x;
  state = splitmix(&state);
  float drift = (rate - 0.5f * volatility * volatility) * years;
  float spread = volatility * sqrtf(years);

  double sum = 0, sum_of_squares = 0;
  for (int path = 0; path < paths_per_thread; ++path) {
    unsigned long long bits = splitmix(&state);
    float radius = sqrtf(-2.0f * logf(((int)(bits >> 41) + 0.5f) / 8388608.0f));
    float angle = 6.2831853f * ((int)(bits & 0x7fffff) + 0.5f) / 8388608.0f;
    double payoff = fmaxf(spot * expf(drift + spread * radius * cosf(angle)) - strike, 0.0f);
    sum += payoff;
    sum_of_squares += payoff * payoff;
  }
  payoffs[threadIdx.x] = sum;
  squares[threadIdx.x] = sum_of_squares;
  __syncthreads();

  if (threadIdx.x == 0) {
    for (int thread = 1; thread < THREADS; ++thread) {
      sum += payoffs[thread];
      sum_of_squares += squares[thread];
    }
    sums[0] = (double)THREADS * paths_per_thread;
    sums[1] = sum;
    sums[2] = sum_of_squares;
  }
}

__global__ void merge(const double* left, const double* right, double* sums) {
  sums[threadIdx.x] = left[threadIdx.x] + right[threadIdx.x];
}

__global__ void estimate(const double* sums, double discount, double* price, double* error) {
  double mean = sums[1] / sums[0];
  *price = discount * mean;
  *error = discount * sqrt((sums[2] / sums[0] - mean * mean) / sums[0]);
}
