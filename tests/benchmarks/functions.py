"""Functions for the benchmarks, in a module that is quick for any library's workers to import."""

import dataclasses
import time

MODULUS = 1_000_003


def identity(x):
    return x


def increment(x):
    return x + 1


def blend(left, middle, right):
    return (3 * left + 5 * middle + 7 * right + 1) % MODULUS


def spin(seconds):
    """Keeps a core busy, and returns the time for which it did."""
    began = time.perf_counter()
    while (elapsed := time.perf_counter() - began) < seconds:
        pass
    return elapsed


def bump_first(array):
    array[0] += 1
    return array


@dataclasses.dataclass
class Point:
    x: int


def moved(point):
    return Point(point.x + 1)
