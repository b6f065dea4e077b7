"""Task definitions, as the scheduler and the workers see them."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, TypeAlias

Verify: TypeAlias = bool | Literal["sample"]
Family: TypeAlias = Literal[
    "kernel", "function", "gpu function", "command", "flow", "item", "collect", "builtin"
]

# Steps that mtc adds to a graph. They run in the engine's thread, and reports leave them out.
HIDDEN_FAMILIES = ("item", "collect", "builtin")


class Options(NamedTuple):
    verify: Verify | None = None  # None: the engine's default for this family.
    tolerance: float | None = None
    retries: int = 0
    timeout: float | None = None
    journal: bool = True
    priority: int = 0
    on: Literal["gpu", "cpu", "any"] | None = None


class Task(NamedTuple):
    name: str
    family: Family
    identity: str  # Equal for definitions whose calls should cost about the same.
    key: str  # Equal only for equal `code`.
    code: Any  # A packed `Kernel` or `Function`; for work in the driver, the callable itself.
    options: Options = Options()
    stateful: bool = False  # Its calls share device state: they run once, on one device.
    rounds_freely: bool = False  # Has floating-point atomics.
    changes_argument: bool = False  # Has `inout` parameters.
    unfusable: str | None = None
    cores: int = 1
    gpu_share: float = 0.0
    directory: str = ""  # Where the script was when it made the call.
    answered_for: bool = False  # An adapter hands its failures on, so none counts as unobserved.

    def verify(self, default: Verify) -> Verify:
        """How its calls are checked, given the engine's default for kernels."""
        if self.stateful:
            return False
        if self.options.verify is None:
            return default if self.family == "kernel" else False
        return self.options.verify


class Function(NamedTuple):
    """A Python callable, and what a worker needs to unpack it."""

    packed: Any
    path: tuple[str, ...]
    capture: bool = False
