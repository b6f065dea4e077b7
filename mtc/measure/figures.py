"""The shapes of the tables in a report. They are plain dicts, the same in Python and in JSON."""

from __future__ import annotations

from typing import TypedDict


class Phase(TypedDict):
    wall: float  # Seconds on the critical path.
    share: float  # The same, as a share of the whole run's wall time.
    work: float | None  # Seconds summed over all processes. None for the phases that are waits.
    median: float | None  # Of one call.
    p99: float | None


class Part(TypedDict):
    """A task, a stage, or the whole run."""

    tasks: int  # Calls made.
    failed: int
    cancelled: int
    restored: int
    executions: int
    launches: int
    wall: float
    share: float
    span: float  # From its first call to its last outcome.
    running: float  # The sum of the executions' own times.
    mean: float  # Of one execution.
    overhead_per_call: float
    phases: dict[str, Phase]


class DeviceUse(TypedDict):
    kind: str
    model: str
    state: str
    executions: int
    launches: int
    utilisation: float  # The share of its capacity that the tasks' own work filled.
    active: float  # The share of the time in which its worker had an order in hand.
    bytes_in: int
    bytes_out: int
    injected: int
    mismatches: int
    outvoted: int
    restarts: int


class Node(TypedDict):
    """The calls of one task in one stage."""

    task: str
    stage: str
    tasks: int
    wall: float
    share: float
    main_phase: str | None


class Graph(TypedDict):
    nodes: list[Node]  # In the order of their first calls.
    edges: list[list[int]]  # A producer's place in `nodes`, and a consumer's.


class Advice(TypedDict):
    topic: str  # A stable word, for scripts.
    text: str
