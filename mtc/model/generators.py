"""Random generators that travel with a task, and would give every call the same draws."""

from __future__ import annotations

import collections
import random
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

_MOST_REMEMBERED = 4096


def is_generator(value: Any) -> bool:
    """Whether it holds random state itself. A `numpy.random.Generator` holds one that does."""
    if type(value).__module__.startswith("numpy.random"):  # Spares importing numpy.random.
        return isinstance(value, np.random.BitGenerator | np.random.RandomState)
    return isinstance(value, random.Random) and not isinstance(value, random.SystemRandom)


def generator_in(value: Any) -> Any:
    if type(value).__module__.startswith("numpy.random"):
        value = getattr(value, "bit_generator", value)
    return value if is_generator(value) else None


class Travelled(NamedTuple):
    generator: Any
    first_run: int


@dataclass
class Travels:
    """Call ids start again with each engine, so a generator's age in runs is part of its seed."""

    runs_ended: int = 0

    def __post_init__(self) -> None:
        self._seen: collections.OrderedDict[int, Travelled] = collections.OrderedDict()

    def note(self, generator: Any) -> tuple[int, bool]:
        """The run in which it first travelled, and whether that was before now."""
        if known := self._seen.get(id(generator)):
            return known.first_run, True
        self._seen[id(generator)] = Travelled(generator, self.runs_ended)
        if len(self._seen) > _MOST_REMEMBERED:
            self._seen.popitem(last=False)
        return self.runs_ended, False


travels = Travels()


class Reseeder:
    """Gives each call draws of its own, fixed by the generator's first state and the call's id."""

    def __init__(self) -> None:
        self._entropy: dict[int, tuple[Any, int]] = {}

    def reseed(
        self, captured: list[Travelled], passed: list[Travelled], run: int, call: int, attempt: int
    ) -> None:
        """`captured` generators last from call to call; `passed` ones are this call's copies."""
        for generator, first_run in captured:
            if id(generator) not in self._entropy:
                self._entropy[id(generator)] = generator, _draw(generator)
            _seed(generator, self._entropy[id(generator)][1], (run - first_run, call, attempt))
        for generator, first_run in passed:
            _seed(generator, _draw(generator), (run - first_run, call, attempt))


def _seed(generator: Any, entropy: int, key: tuple[int, ...]) -> None:
    seed = np.random.SeedSequence(entropy, spawn_key=[number % 2**64 for number in key])
    if isinstance(generator, random.Random):
        generator.seed(seed.generate_state(4).tobytes())
    elif isinstance(generator, np.random.RandomState):
        generator.seed(seed.generate_state(4))
    else:
        generator.__init__(seed)


def _draw(generator: Any) -> int:
    if isinstance(generator, random.Random):
        return generator.getrandbits(128)
    source = generator if hasattr(generator, "bytes") else np.random.Generator(generator)
    return int.from_bytes(source.bytes(16))
