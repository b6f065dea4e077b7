"""What an engine needs of the machines that run its bundles."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol, runtime_checkable

from mtc.model.messages import Kind, Order, PoolEvent
from mtc.model.records import Backlog


@runtime_checkable
class Pool(Protocol):
    """One machine or many. After it is made, only the engine's thread calls it."""

    kinds: frozenset[Kind]  # The kinds of device that it has, or will have once jobs start.

    def send(self, order: Order) -> None:
        """Start an order without waiting. A `Reply`, `Crashed`, `Left` or `Unusable` will follow.

        A device gets its orders in the sequence in which they were sent.
        """

    def fileno(self) -> int:
        """A descriptor that becomes readable when `poll` has news. Ask `patience` first."""

    def patience(self) -> float | None:
        """The longest time for which `poll` may go uncalled, in seconds."""

    def poll(self, backlog: Callable[[], Backlog]) -> list[PoolEvent]:
        """What has happened since the last call, beginning with `Joined`. It never blocks.

        `backlog` takes a moment, so a pool that scales asks a few times a second at most.
        """

    def close(self) -> None:
        """End every worker and job, within a few seconds."""
