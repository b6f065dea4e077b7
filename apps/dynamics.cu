// Velocity Verlet for Lennard-Jones atoms in a periodic box, in reduced units.
// A block holds one system, with a thread for each atom.
#include "common.cuh"

constexpr double CUTOFF = 2.5;

// The potential is shifted and tilted so that it and its force reach zero at the cutoff.
struct Pair {
  double potential, force;
};

__device__ inline Pair lennard_jones(double r) {
  double inverse = 1 / r, cube = inverse * inverse * inverse, sixth = cube * cube;
  return {4 * sixth * (sixth - 1), 24 * sixth * (2 * sixth - 1) * inverse};
}

// Adds the force on atom i to `force`, and returns its half of each pair's energy.
__device__ inline double interact(const double* positions, int atoms, double box, int i,
                                  double* force) {
  Pair edge = lennard_jones(CUTOFF);
  double potential = 0, per_box = 1 / box;
  for (int j = 0; j < atoms; j++) {
    double apart[3], square = 0;
    for (int axis = 0; axis < 3; axis++) {
      double gap = positions[3 * i + axis] - positions[3 * j + axis];
      apart[axis] = gap - box * rint(gap * per_box);
      square += apart[axis] * apart[axis];
    }
    if (j == i || square >= CUTOFF * CUTOFF) continue;
    double r = sqrt(square);
    Pair pair = lennard_jones(r);
    potential += pair.potential - edge.potential + (r - CUTOFF) * edge.force;
    double pull = (pair.force - edge.force) / r;
    for (int axis = 0; axis < 3; axis++) force[axis] += pull * apart[axis];
  }
  return potential / 2;
}

__global__ void drift(double* positions, const double* velocities, int atoms, double dt) {
  for (int i = threadIdx.x; i < 3 * atoms; i += THREADS) positions[i] += dt * velocities[i];
}

__global__ void kick(const double* positions, double* velocities, int atoms, double box,
                     double dt) {
  for (int i = threadIdx.x; i < atoms; i += THREADS) {
    double force[3] = {0, 0, 0};
    interact(positions, atoms, box, i, force);
    for (int axis = 0; axis < 3; axis++) velocities[3 * i + axis] += dt * force[axis];
  }
}

// The kinetic and the potential energy per atom.
__global__ void measure(const double* positions, const double* velocities, int atoms, double box,
                        double* energies) {
  double kinetic = 0, potential = 0, force[3] = {0, 0, 0};
  for (int i = threadIdx.x; i < 3 * atoms; i += THREADS)
    kinetic += velocities[i] * velocities[i] / 2;
  for (int i = threadIdx.x; i < atoms; i += THREADS)
    potential += interact(positions, atoms, box, i, force);
  kinetic = block_sum(kinetic);
  potential = block_sum(potential);
  if (threadIdx.x == 0) {
    energies[0] = kinetic / atoms;
    energies[1] = potential / atoms;
  }
}
