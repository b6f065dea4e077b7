// A frame starts with the `order` samples before it, so frames can be filtered apart.
__global__ void fir(const short* frame, const double* taps, int order, int samples,
                    double* filtered) {
  for (int i = threadIdx.x; i < samples; i += blockDim.x) {
    double sum = 0;
    for (int tap = 0; tap <= order; tap++) sum += taps[tap] * frame[i + order - tap];
    filtered[i] = sum;
  }
}

// Values outside [low, high) are not counted.
__global__ void histogram(const double* values, int samples, double low, double high, int bins,
                          unsigned long long* counts) {
  for (int i = threadIdx.x; i < samples; i += blockDim.x) {
    double position = (values[i] - low) / (high - low) * bins;
    if (position >= 0 && position < bins) atomicAdd(&counts[(int)position], 1ull);
  }
}

__global__ void add(const unsigned long long* left, const unsigned long long* right,
                    unsigned long long* sum) {
  sum[threadIdx.x] = left[threadIdx.x] + right[threadIdx.x];
}
