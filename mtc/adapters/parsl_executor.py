"""An engine as an executor in a Parsl `Config`."""

from __future__ import annotations

import concurrent.futures
import contextlib
import sys
from collections.abc import Callable
from typing import Any

from parsl.executors import base
from parsl.executors.errors import InvalidResourceSpecification

from mtc.adapters.executor import Executor
from mtc.engine.engine import Engine


class ParslExecutor(base.ParslExecutor):
    """Runs Parsl's apps on `engine`, or else on one made from `options` that ends with Parsl.

    `working_dir` and `storage_access` are for Parsl's file staging, as on its own executors.
    """

    def __init__(
        self,
        engine: Engine | None = None,
        *,
        label: str = "mtc",
        working_dir: str | None = None,
        storage_access: list[Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        if not isinstance(engine, Engine | None):
            raise TypeError(f"engine must be an mtc.Engine, not {engine!r}. For a site, use site=.")
        if engine is not None and options:
            raise TypeError(f"Give {', '.join(options)} to the engine itself, or leave it out.")
        self.label = label
        self.working_dir = working_dir
        self.storage_access = storage_access
        self.engine = engine or Engine(**options)
        self._owns_engine = engine is None
        self._executor = Executor(self.engine)
        self._ending = contextlib.ExitStack()

    def start(self) -> None:
        if self._owns_engine:
            self._ending.enter_context(self.engine)
        self._ending.enter_context(self._executor)

    # Positional only, since an app may have parameters of these names.
    def submit(  # type: ignore[override]
        self,
        func: Callable[..., Any],
        resource_specification: dict[str, Any],
        /,
        *args: Any,
        **kwargs: Any,
    ) -> concurrent.futures.Future[Any]:
        if resource_specification:
            message = "mtc runs each app on one core, and takes no resource specification"
            raise InvalidResourceSpecification(set(resource_specification), message)
        return self._executor.submit(func, *args, **kwargs)

    def shutdown(self) -> None:
        # Parsl cleans up inside its `with` block's exit, so this is how Ctrl-C shows.
        self._ending.__exit__(*sys.exc_info())
        super().shutdown()

    def monitor_resources(self) -> bool:
        return False

    def __repr__(self) -> str:
        return f"<mtc.ParslExecutor {self.label!r} on {self.engine!r}>"
