"""A nested expression as a flat list of steps, with its functions and its data set apart.

Workers import this module, so it loads no more than it needs.
"""

from __future__ import annotations

import functools
import marshal
from collections.abc import Iterable
from typing import Any, TypeAlias

from mtc.node.arguments import split_keywords

FUNCTION, DATUM = "function", "datum"
# A step takes the next function, takes the next datum, or is a call: the numbers of the steps that
# give its function and its arguments, and the keywords of the last arguments.
Step: TypeAlias = str | tuple[tuple[int, ...], tuple[str, ...]]


def write(steps: Iterable[Step]) -> bytes:
    """As bytes, a recipe is known not to change, so its task needn't be checked at each call."""
    return marshal.dumps(tuple(steps), 2)  # Later versions depend on reference counts.


@functools.lru_cache(256)
def _read(recipe: bytes) -> tuple[int, list[tuple[Step, list[int]]]]:
    """The number of functions; and each step, with those that nothing needs after it."""
    steps = marshal.loads(recipe)
    calls = ((at, step) for at, step in enumerate(steps) if not isinstance(step, str))
    last_uses = {used: at for at, (inputs, _) in calls for used in inputs}
    spent: list[list[int]] = [[] for _ in steps]
    for used, at in last_uses.items():
        spent[at].append(used)
    return steps.count(FUNCTION), list(zip(steps, spent, strict=True))


def follow(recipe: bytes, /, *given: Any) -> Any:
    """The value of the last step. `given` holds the functions, and then the data."""
    count, steps = _read(recipe)
    sources = {FUNCTION: iter(given), DATUM: iter(given[count:])}
    values: list[Any] = []
    for step, spent in steps:
        if isinstance(step, str):
            values.append(next(sources[step]))
            continue
        values.append(_call([values[at] for at in step[0]], step[1]))
        for at in spent:
            values[at] = None
    return values[-1]


def follow_packed(recipe: bytes, functions: list[Any], data: list[Any]) -> Any:
    return follow(recipe, *functions, *data)


def _call(parts: list[Any], keywords: tuple[str, ...]) -> Any:
    args, kwargs = split_keywords(parts[1:], keywords)
    return parts[0](*args, **kwargs)
