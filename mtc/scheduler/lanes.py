"""A lane holds calls that may share a bundle, because they are placed and checked alike."""

from __future__ import annotations

from typing import NamedTuple

from mtc.model.indexing import Array, Mask, distinct
from mtc.model.messages import DRIVER, JOURNAL
from mtc.model.task import HIDDEN_FAMILIES, Task, Verify


def kinds_of(where: str) -> tuple[str, ...]:
    return ("gpu", "cpu") if where == "any" else (where,)


class Lane(NamedTuple):
    where: str  # "cpu", "gpu", "any", DRIVER or JOURNAL.
    family: str = ""
    verify: Verify = False
    tolerance: float | None = None
    rounds_freely: bool = False
    priority: int = 0
    timeout: float | None = None
    stateful: str = ""  # The identity of a kernel whose calls share device state.
    cores: int = 1
    gpu_share: float = 0.0
    directory: str = ""
    isolate: int = 0  # For suspects of a crash: the most calls in one bundle.
    disputed_on: frozenset[str] | None = None  # For disputed calls: where they first ran.

    @classmethod
    def of(cls, task: Task, verify: Verify, has_gpu: bool, inline: bool) -> Lane:
        options, family = task.options, task.family
        if family in ("flow", *HIDDEN_FAMILIES) or (inline and family != "kernel"):
            return cls(DRIVER, priority=options.priority)
        likes_gpu = family in ("kernel", "gpu function")
        where = options.on or ("gpu" if likes_gpu and has_gpu else "cpu")
        if where == "any" and (task.stateful or not (has_gpu and likes_gpu)):
            where = "gpu" if has_gpu and likes_gpu else "cpu"
        if family == "gpu function" and where == "cpu":
            family = "function"
        verify = task.verify(verify)
        return cls(
            where,
            family,
            verify,
            options.tolerance if verify else None,
            task.rounds_freely and bool(verify),
            options.priority,
            options.timeout,
            task.identity if task.stateful else "",
            task.cores,
            task.gpu_share if has_gpu else 0.0,
            task.directory,
        )

    @property
    def kinds(self) -> tuple[str, ...]:
        return kinds_of(self.where)

    @property
    def by_value(self) -> bool:
        """Whether replicas are compared within a tolerance. The CPU rounds alike every time."""
        return self.tolerance is not None or (self.rounds_freely and self.where != "cpu")

    @property
    def grows(self) -> bool:
        """Whether its bundles may hold calls together with those that they wait for."""
        if self.where in (DRIVER, JOURNAL):
            return self.where == JOURNAL
        return not (self.by_value or self.family == "command" or self.disputed_on is not None)

    @property
    def runs_alone(self) -> bool:
        """Whether its orders have the device to themselves.

        A GPU overlaps its orders, which would hide a culprit, skew a timeout, or race on state.
        """
        careful = self.isolate or self.timeout is not None or self.stateful
        return bool(careful) or self.family == "command"

    def admits(self, other: Lane) -> bool:
        """GPU functions and kernels share bundles, so that arrays pass between them in place."""
        if self.where == other.where == "gpu" and "gpu function" in (self.family, other.family):
            directory = other.directory or self.directory  # Kernels have none.
            alike = other._replace(family=self.family, verify=self.verify, directory=directory)
            return alike == self._replace(directory=self.directory or directory)
        return self == other

    @property
    def urgency(self) -> tuple[int, bool]:
        """Lower goes first. Reruns come early, since other calls wait for them."""
        return -self.priority, not (self.isolate or self.disputed_on is not None)


class Lanes:
    """Numbers the lanes from 1."""

    def __init__(self) -> None:
        self._lanes = [Lane("")]
        self._numbers: dict[Lane, int] = {}
        self._has_gpu_functions = False

    def __getitem__(self, number: int) -> Lane:
        return self._lanes[number]

    def number(self, lane: Lane) -> int:
        if lane not in self._numbers:
            self._numbers[lane] = len(self._lanes)
            self._lanes.append(lane)
            self._has_gpu_functions |= lane.family == "gpu function"
        return self._numbers[lane]

    def admitted(self, number: int, others: Array) -> Mask:
        """Whether a bundle that starts in one lane may grow into each of some others."""
        lane = self._lanes[number]
        found = (others == number) & lane.grows
        if lane.grows and lane.where == "gpu" and self._has_gpu_functions:
            for other in distinct(others).tolist():
                if lane.admits(self._lanes[other]):
                    found |= others == other
        return found
