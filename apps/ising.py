"""The 2-D Ising model with replica exchange: a long ensemble of dependent steps.

Every round is submitted at once. The lattices stay on the device, and only the tallies return.
"""

from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import ellipk

import mtc
from apps.launch import launch

SIDE = 32
SWEEPS = 10
TEMPERATURES = 1 / np.linspace(1 / 1.8, 1 / 3.0, 16)

advance = mtc.kernel(
    Path(__file__).with_suffix(".cu"),
    block=128,
    inout=["tally"],
    out={"spins": (SIDE, SIDE)},
    shapes={"own": (SIDE, SIDE), "other": (SIDE, SIDE), "tally": 2},
).partial(sweeps=SWEEPS)


def partners(ladders: int, turn: int) -> np.ndarray:
    """Neighbours in temperature pair up, with the one above and the one below in turn."""
    rungs = np.arange(len(TEMPERATURES))
    paired = np.clip(rungs + np.where((rungs + turn) % 2, -1, 1), 0, rungs[-1])
    return (paired + len(rungs) * np.arange(ladders)[:, np.newaxis]).ravel()


def weights(rounds: int) -> np.ndarray:
    """Each round's share of the averages. The first quarter is for reaching equilibrium."""
    counted = np.arange(rounds) >= rounds // 4
    return counted / counted.sum()


def simulate(ladders: int, rounds: int = 200) -> np.ndarray:
    """The mean energy per site and the rate of exchange, by ladder and temperature."""
    beta = np.tile(1 / TEMPERATURES, ladders)
    replicas = np.arange(len(beta))
    spins: Any = np.ones((len(beta), SIDE, SIDE), np.int8)
    tally: Any = np.zeros((len(beta), 2))
    for turn, weight in enumerate(weights(rounds)):
        partner = partners(ladders, turn)
        state = advance.map(
            own=spins,
            other=spins[partner],
            replica=replicas,
            partner=partner,
            beta=beta,
            partner_beta=beta[partner],
            turn=turn,
            weight=weight,
            tally=tally,
        )
        spins, tally = state["spins"], state["tally"]
    return tally.result().reshape(ladders, len(TEMPERATURES), 2)


def onsager(temperature: np.ndarray) -> np.ndarray:
    """The exact energy per site of an infinite lattice."""
    coupling = 2 / temperature
    modulus = 2 * np.sinh(coupling) / np.cosh(coupling) ** 2
    correction = 2 / np.pi * (2 * np.tanh(coupling) ** 2 - 1) * ellipk(modulus**2)
    return -(1 + correction) / np.tanh(coupling)


def main(size: int) -> None:
    energy, exchanges = simulate(size).mean(axis=0).T
    print("temperature   energy  Onsager  exchanges")
    for row in zip(TEMPERATURES, energy, onsager(TEMPERATURES), exchanges, strict=True):
        print("{:11.3f} {:8.4f} {:8.4f} {:10.0%}".format(*row))


if __name__ == "__main__":
    launch(main, __doc__, size=4, unit="independent ladders of 16 temperatures")
