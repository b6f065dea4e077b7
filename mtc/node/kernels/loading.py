"""Compiles and loads each kernel once for a worker."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

from mtc.devices.backend import Backend, Loaded
from mtc.model.errors import CompileError
from mtc.model.program import Program
from mtc.node.discovery import usable_cores


class Loader:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._loaded: dict[str, Loaded | CompileError] = {}

    def load(self, programs: Sequence[Program]) -> list[Loaded | CompileError]:
        new = {each.digest: each for each in programs if each.digest not in self._loaded}
        if len(new) > 1:
            self.compile(new.values())
        for digest, program in new.items():
            try:
                self._loaded[digest] = self._backend.load(program)
            except CompileError as error:
                self._loaded[digest] = error
        return [self._loaded[program.digest] for program in programs]

    def compile(self, programs: Iterable[Program]) -> None:
        """Fill the compile cache, on every core."""
        with ThreadPoolExecutor(usable_cores()) as threads:
            list(threads.map(self._compile, programs))

    def _compile(self, program: Program) -> None:
        with contextlib.suppress(CompileError, MemoryError):  # Loading it will raise this again.
            if not program.jit:  # Numba compiles one function at a time.
                self._backend.compile(program)
