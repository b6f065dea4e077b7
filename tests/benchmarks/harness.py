"""Times mtc beside its baselines, checks that their results agree, and prints ratios.

A topic is a module here with a function `rows()` that yields `Row`s.
"""

import gc
import statistics
import time
from dataclasses import dataclass

import numpy as np

from mtc.node.discovery import find_gpus


@dataclass
class Row:
    """With a baseline, the target applies to mtc's figure divided by the baseline's."""

    work: str
    figure: float
    unit: str
    baseline: str = ""
    baseline_figure: float | None = None
    at_least: float | None = None
    at_most: float | None = None

    @property
    def score(self):
        return self.figure / self.baseline_figure if self.baseline_figure else self.figure

    @property
    def met(self):
        low, high = self.at_least, self.at_most
        return (low is None or self.score >= low) and (high is None or self.score <= high)

    def __str__(self):
        text = f"{self.work}: {number(self.figure)} {self.unit}"
        if self.baseline_figure:
            text += f"; {self.baseline} {number(self.baseline_figure)}; ratio {number(self.score)}"
        for word, bound in (("at least", self.at_least), ("at most", self.at_most)):
            if bound is not None:
                text += f" [target {word} {number(bound)}: {'met' if self.met else 'MISSED'}]"
        return text


def number(value):
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def has_gpu():
    return bool(find_gpus())


def timed(work, repeats=3, warm_up=True):
    """The median seconds of `work()`, and its last result."""
    if warm_up:
        work()
    times = []
    for _ in range(repeats):
        result = None
        gc.collect()
        began = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - began)
    return statistics.median(times), result


def rate(calls, work, **options):
    """Calls per second, and the last result."""
    seconds, result = timed(work, **options)
    return calls / seconds, result


def agree(ours, theirs, tolerance=0.0):
    """A baseline may have run fewer calls; those that both ran must match."""
    count = min(len(ours), len(theirs))
    assert count
    np.testing.assert_allclose(ours[:count], theirs[:count], rtol=tolerance)
