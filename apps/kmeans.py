"""k-means from many starts: a flow loops until each of them has converged."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import mtc
from apps.launch import launch

CLUSTERS = 8
STEPS_PER_CHECK = 4

lloyd = mtc.kernel(
    Path(__file__).with_suffix(".cu"),
    block=128,
    inout=["centres"],
    scratch={"labels": lambda count: count},
    out={"inertia": (), "moved": ()},
    shapes={
        "points": lambda count, dimensions: (count, dimensions),
        "centres": lambda clusters, dimensions: (clusters, dimensions),
    },
)


class Fits(NamedTuple):
    """A row for each start."""

    centres: np.ndarray
    inertia: np.ndarray


def improve(points: np.ndarray, centres: Any) -> mtc.FutureArray:
    _, clusters, dimensions = centres.shape
    step = lloyd.partial(points=points, count=len(points), dimensions=dimensions, clusters=clusters)
    for _ in range(STEPS_PER_CHECK):
        latest = step.map(centres=centres)
        centres = latest["centres"]
    return latest


@mtc.flow
def converge(points: np.ndarray, fits: Fits, running: np.ndarray, latest: Any) -> Any:
    """Takes in the latest steps of the running starts, and goes on with those that moved."""
    fits = Fits(fits.centres.copy(), fits.inertia.copy())
    fits.centres[running], fits.inertia[running] = latest.centres, latest.inertia
    running = running[latest.moved > 0]
    if not running.size:
        return fits
    return converge(points, fits, running, improve(points, fits.centres[running]))


def fit(points: np.ndarray, starts: np.ndarray) -> mtc.Future:
    unfitted = Fits(starts, np.full(len(starts), np.inf))
    return converge(points, unfitted, np.arange(len(starts)), improve(points, starts))


def problem(restarts: int) -> tuple[np.ndarray, np.ndarray]:
    """Points in overlapping clouds, and for each restart a few of them as its first centres."""
    random = np.random.default_rng(0)
    clouds = random.uniform(-5, 5, (CLUSTERS, 4))
    points = random.normal(clouds, 1.0, (128, *clouds.shape)).reshape(-1, 4)
    starts = [random.choice(points, CLUSTERS, replace=False) for _ in range(restarts)]
    return points, np.array(starts)


def main(size: int) -> None:
    fits = fit(*problem(size)).result()
    best = fits.inertia.argmin()
    reached = np.isclose(fits.inertia, fits.inertia[best]).sum()
    print(f"{reached} of {size} starts reached the least inertia, {fits.inertia[best]:.1f}, with")
    print(fits.centres[best].round(2))


if __name__ == "__main__":
    launch(main, __doc__, size=200, unit="restarts")
