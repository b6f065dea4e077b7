#include "common.cuh"

// One step of Lloyd's algorithm, by one block. `inertia` is that of the centres given.
__global__ void lloyd(const double* points, int count, int dimensions, int clusters,
                      double* centres, int* labels, double* inertia, int* moved) {
  double scatter = 0;
  for (int point = threadIdx.x; point < count; point += THREADS) {
    double nearest = 0;
    for (int cluster = 0; cluster < clusters; cluster++) {
      double square = 0;
      for (int axis = 0; axis < dimensions; axis++) {
        double gap = points[point * dimensions + axis] - centres[cluster * dimensions + axis];
        square += gap * gap;
      }
      if (cluster == 0 || square < nearest) {
        nearest = square;
        labels[point] = cluster;
      }
    }
    scatter += nearest;
  }
  scatter = block_sum(scatter);
  if (threadIdx.x == 0) *inertia = scatter;

  // A thread adds up one coordinate in order. Atomics would round differently in each run.
  for (int item = threadIdx.x; item < clusters * dimensions; item += THREADS) {
    int cluster = item / dimensions, axis = item % dimensions, members = 0;
    double sum = 0;
    for (int point = 0; point < count; point++) {
      bool member = labels[point] == cluster;
      sum += member * points[point * dimensions + axis];
      members += member;
    }
    if (members && sum / members != centres[item]) {
      centres[item] = sum / members;
      atomicAdd(moved, 1);
    }
  }
}
