// The layers of a small convolutional network. A block takes every image through one network.
// A genome holds each filter's weights and bias, then each class's weights and bias.
#include "common.cuh"

constexpr int SIDE = 10, FILTERS = 4, MAP = SIDE - 2, POOL = 4, POOLED = MAP / POOL;
constexpr int FEATURES = FILTERS * POOLED * POOLED, CLASSES = 4, FILTER_GENES = 3 * 3 + 1;

__global__ void convolve(const float* genome, const float* images, int count, float* maps) {
  for (int i = threadIdx.x; i < count * FILTERS * MAP * MAP; i += THREADS) {
    int column = i % MAP, row = i / MAP % MAP, plane = i / (MAP * MAP);
    const float* weights = genome + plane % FILTERS * FILTER_GENES;
    const float* corner = images + (plane / FILTERS * SIDE + row) * SIDE + column;
    float sum = weights[9];
    for (int tap = 0; tap < 9; tap++) sum += weights[tap] * corner[tap / 3 * SIDE + tap % 3];
    maps[i] = fmaxf(sum, 0.0f);
  }
}

__global__ void pool(const float* maps, int count, float* features) {
  for (int i = threadIdx.x; i < count * FEATURES; i += THREADS) {
    int column = i % POOLED, row = i / POOLED % POOLED, plane = i / (POOLED * POOLED);
    const float* corner = maps + (plane * MAP + row * POOL) * MAP + column * POOL;
    float largest = corner[0];
    for (int cell = 1; cell < POOL * POOL; cell++)
      largest = fmaxf(largest, corner[cell / POOL * MAP + cell % POOL]);
    features[i] = largest;
  }
}

__global__ void dense(const float* genome, const float* features, int count, float* logits) {
  for (int i = threadIdx.x; i < count * CLASSES; i += THREADS) {
    const float* weights = genome + FILTERS * FILTER_GENES + i % CLASSES * (FEATURES + 1);
    float sum = weights[FEATURES];
    for (int k = 0; k < FEATURES; k++) sum += weights[k] * features[i / CLASSES * FEATURES + k];
    logits[i] = sum;
  }
}

// The mean cross-entropy of the softmax.
__global__ void softmax_loss(const float* logits, const int* labels, int count, float* loss) {
  double sum = 0;
  for (int image = threadIdx.x; image < count; image += THREADS) {
    const float* scores = logits + image * CLASSES;
    float largest = scores[0], total = 0;
    for (int k = 1; k < CLASSES; k++) largest = fmaxf(largest, scores[k]);
    for (int k = 0; k < CLASSES; k++) total += expf(scores[k] - largest);
    sum += logf(total) + largest - scores[labels[image]];
  }
  sum = block_sum(sum);
  if (threadIdx.x == 0) *loss = sum / count;
}
