#include "common.cuh"

constexpr int SIDE = 32, SITES = SIDE * SIDE;

__device__ inline int neighbours(const signed char* spins, int row, int column) {
  return spins[(row + 1) % SIDE * SIDE + column] + spins[(row + SIDE - 1) % SIDE * SIDE + column] +
         spins[row * SIDE + (column + 1) % SIDE] + spins[row * SIDE + (column + SIDE - 1) % SIDE];
}

__device__ inline double energy(const signed char* spins) {
  int sum = 0;
  for (int site = threadIdx.x; site < SITES; site += THREADS)
    sum -= spins[site] * neighbours(spins, site / SIDE, site % SIDE);
  return block_sum(sum) / 2;
}

// One round at one temperature: a proposed exchange of lattices, then Metropolis sweeps.
// `tally` adds up the energy per site and the exchanges, each times `weight`.
__global__ void advance(const signed char* own, const signed char* other, int replica, int partner,
                        float beta, float partner_beta, int sweeps, int turn, double weight,
                        double* tally, signed char* spins) {
  __shared__ signed char lattice[SITES];
  unsigned long long seed = (unsigned long long)turn << 32;

  // Both partners draw the same number, so they decide alike without talking.
  double gain = (beta - partner_beta) * (energy(own) - energy(other));
  float draw = Random(seed + min(replica, partner), THREADS).uniform();
  bool exchanged = partner != replica && draw <= exp(gain);
  for (int site = threadIdx.x; site < SITES; site += THREADS)
    lattice[site] = exchanged ? other[site] : own[site];
  __syncthreads();

  // Sites of one colour of a chessboard don't touch, so they can change together.
  Random random(seed + replica, threadIdx.x);
  float chance_of_4 = expf(-4 * beta), chance_of_8 = expf(-8 * beta);
  for (int pass = 0; pass < 2 * sweeps; pass++) {
    for (int pair = threadIdx.x; pair < SITES / 2; pair += THREADS) {
      int row = pair / (SIDE / 2), column = 2 * (pair % (SIDE / 2)) + (row + pass) % 2;
      int cost = 2 * lattice[row * SIDE + column] * neighbours(lattice, row, column);
      if (cost <= 0 || random.uniform() <= (cost == 4 ? chance_of_4 : chance_of_8))
        lattice[row * SIDE + column] *= -1;
    }
    __syncthreads();
  }

  for (int site = threadIdx.x; site < SITES; site += THREADS) spins[site] = lattice[site];
  double reached = energy(lattice);
  if (threadIdx.x == 0) {
    tally[0] += weight * reached / SITES;
    tally[1] += weight * exchanged;
  }
}
