"""Prices European calls by Monte Carlo: a sweep whose rows the CPUs and GPUs share."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import ndtr

import mtc
from apps.launch import launch

SPOT, RATE = 100.0, 0.03
PATHS = 16_384

price_call = mtc.kernel(
    Path(__file__).with_suffix(".cu"), block=128, out={"price": (), "uncertainty": ()}
).partial(spot=SPOT, rate=RATE, paths=PATHS)


def contracts(count: int) -> pd.DataFrame:
    return mtc.sample(count, strike=(80, 120), volatility=(0.2, 0.6), years=(0.25, 4, "log"))


def price_all(table: pd.DataFrame) -> pd.DataFrame:
    # Each device gets rows in proportion to the speed that it shows.
    return mtc.sweep(price_call.options(on="any"), table, seed=0)


def black_scholes(table: pd.DataFrame, spot: float = SPOT, rate: float = RATE) -> pd.Series:
    spread = table.volatility * np.sqrt(table.years)
    discounted = table.strike * np.exp(-rate * table.years)
    upper = np.log(spot / discounted) / spread + spread / 2
    return spot * ndtr(upper) - discounted * ndtr(upper - spread)


def main(size: int) -> None:
    prices = price_all(contracts(size))
    prices["exact"] = black_scholes(prices)
    misses = (prices.price - prices.exact) / prices.uncertainty
    print(prices.drop(columns="error"))
    print(f"Within two standard errors of Black-Scholes: {np.mean(abs(misses) < 2):.1%}")


if __name__ == "__main__":
    launch(main, __doc__, size=1024, unit="options to price")
