"""An option-pricing sweep with a dependent reduction, checked against the closed form."""

from __future__ import annotations

import itertools
import math
from pathlib import Path
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

import mtc

FAULT_RATE = 0.002
SPOT, RATE, YEARS = 100.0, 0.03, 1.0
OPTIONS = list(itertools.product(np.arange(85, 125, 2.5), np.arange(3, 11) / 20))

_SOURCE = Path(__file__).with_suffix(".cu")
_THREADS = 128
_TRIAL_PART = 16
_ERRORS_ALLOWED = 5.5  # A right run fails this about once in 200,000.
_ROUNDING = 2e-4  # The paths are computed in single precision.


class Price(NamedTuple):
    strike: float
    volatility: float
    simulated: float
    standard_error: float
    exact: float

    @property
    def right(self) -> bool:
        return abs(self.simulated - self.exact) <= _ERRORS_ALLOWED * self.standard_error + _ROUNDING


class Pricing(NamedTuple):
    prices: list[Price]
    paths: int


def black_scholes(strike: float, volatility: float) -> float:
    spread = volatility * math.sqrt(YEARS)
    upper = (math.log(SPOT / strike) + RATE * YEARS) / spread + spread / 2
    normal = NormalDist().cdf
    return SPOT * normal(upper) - strike * math.exp(-RATE * YEARS) * normal(upper - spread)


def price_options(engine: mtc.Engine, seconds: float) -> Pricing:
    """Price every option, with as many paths as the running engine can do in about this time."""
    simulate = mtc.kernel(_SOURCE, "simulate", block=_THREADS, out={"sums": 3})
    simulate = simulate.partial(spot=SPOT, rate=RATE, years=YEARS)
    merge = mtc.kernel(_SOURCE, "merge", block=3, out={"sums": 3})
    estimate = mtc.kernel(_SOURCE, "estimate", block=1, out={"price": (), "error": ()})

    calls_per_option = _calls_per_option(engine)
    calls = len(OPTIONS) * calls_per_option
    with mtc.stage("size"):
        paths_per_thread = _paths_that_fit(engine, simulate, calls, seconds)
    strikes, volatilities = np.repeat(OPTIONS, calls_per_option, axis=0).T
    with mtc.stage("sweep"):
        sums = simulate.map(
            strike=strikes,
            volatility=volatilities,
            seed=range(calls),
            paths_per_thread=paths_per_thread,
        )
    with mtc.stage("reduce"):
        while len(sums) > len(OPTIONS):
            sums = merge.map(sums[0::2], sums[1::2])
        estimates = estimate.map(sums, discount=math.exp(-RATE * YEARS)).result()

    rows = np.column_stack([OPTIONS, estimates.price, estimates.error]).tolist()
    prices = [Price(k, v, price, error, black_scholes(k, v)) for k, v, price, error in rows]
    return Pricing(prices, calls * _THREADS * paths_per_thread)


def _calls_per_option(engine: mtc.Engine) -> int:
    """A power of two that gives every device several rounds of work."""
    gpus = sum(device.kind == "gpu" for device in engine.devices)
    wanted = 1024 * gpus or 8 * len(engine.devices)
    return 2 ** math.ceil(math.log2(min(max(wanted, 32), 4096)))


def _paths_that_fit(engine: mtc.Engine, simulate: Any, calls: int, seconds: float) -> int:
    """Run ever longer trials of a small part of the sweep, and see what the kernel took."""
    paths, before = 4, 0.0
    while True:
        seeds = range(calls // _TRIAL_PART)
        simulate.map(strike=SPOT, volatility=0.2, seed=seeds, paths_per_thread=paths).result()
        so_far = engine.report().phases["kernel"]["wall"]
        whole_sweep, before = (so_far - before) * _TRIAL_PART, so_far
        if whole_sweep >= min(seconds / 4, 1):
            return min(max(round(paths * seconds / whole_sweep), 4), 2**24)
        paths *= 4
