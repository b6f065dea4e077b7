"""Lennard-Jones molecular dynamics: two kernels alternate, and the state stays on the device."""

from pathlib import Path
from typing import Any

import numpy as np

import mtc
from apps.launch import launch

SOURCE = Path(__file__).with_suffix(".cu")
CELLS = 3
ATOMS = 4 * CELLS**3
BOX = (ATOMS / 0.8) ** (1 / 3)
DT = 0.004
STEPS_PER_SAMPLE = 25

drift = mtc.kernel(SOURCE, "drift", block=128, inout=["positions"]).partial(atoms=ATOMS, dt=DT)
kick = mtc.kernel(SOURCE, "kick", block=128, inout=["velocities"]).partial(atoms=ATOMS, box=BOX)
measure = mtc.kernel(SOURCE, "measure", block=128, out={"energies": 2}).partial(
    atoms=ATOMS, box=BOX
)


def crystals(temperatures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions and velocities of a face-centred cubic crystal at each temperature."""
    corners = np.indices((CELLS,) * 3).reshape(3, -1, 1).transpose(1, 2, 0)
    basis = np.array([[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]]) / 2
    lattice = (corners + basis).reshape(ATOMS, 3) * BOX / CELLS
    velocities = np.random.default_rng(0).normal(size=(len(temperatures), ATOMS, 3))
    velocities -= velocities.mean(axis=1, keepdims=True)
    velocities *= np.sqrt(temperatures).reshape(-1, 1, 1)
    return np.tile(lattice, (len(temperatures), 1, 1)), velocities


def simulate(positions: Any, velocities: Any, samples: int = 8) -> np.ndarray:
    """The kinetic and potential energy per atom, by sample and system."""
    history = [measure.map(positions, velocities)]
    for _ in range(samples):
        # Half a kick at each end brings the velocities into step with the positions.
        velocities = kick.map(positions, velocities, dt=DT / 2)
        for step in range(1, STEPS_PER_SAMPLE + 1):
            positions = drift.map(positions, velocities)
            velocities = kick.map(
                positions, velocities, dt=DT if step < STEPS_PER_SAMPLE else DT / 2
            )
        history.append(measure.map(positions, velocities))
    return np.stack([energies.result() for energies in history])


def main(size: int) -> None:
    energies = simulate(*crystals(np.linspace(0.5, 2.5, size)))
    total = energies.sum(axis=2)
    cooled = energies[-1, :, 0] * 2 / 3
    print(f"{size} systems of {ATOMS} atoms ended at {cooled.min():.2f} to {cooled.max():.2f} ε/k")
    print(f"Largest change in energy per atom: {abs(total - total[0]).max():.1e} ε")


if __name__ == "__main__":
    launch(main, __doc__, size=32, unit="systems of 108 atoms")
