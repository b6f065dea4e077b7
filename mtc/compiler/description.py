"""Describe a kernel: its parameters, its device code and how it may be run."""

from __future__ import annotations

import os
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np

from mtc.compiler.cache import cached, digest, file_digest
from mtc.compiler.constants import to_bytes
from mtc.compiler.flags import Flags
from mtc.model.errors import CompileError
from mtc.model.program import Program


def describe(
    source: str | os.PathLike[str] | Any,
    name: str | None = None,
    *,
    flags: Sequence[str] = (),
    constants: Mapping[str, Any] = MappingProxyType({}),
) -> Program:
    """Check and describe a kernel given as text, a path or a `cupy.RawKernel`."""
    if not isinstance(flags, list | tuple) or not all(isinstance(flag, str) for flag in flags):
        raise TypeError(f'flags must be a list of strings, such as ["-DN=4"], not {flags!r}.')
    if not isinstance(constants, Mapping) or not all(isinstance(key, str) for key in constants):
        raise TypeError("constants must be a dict from variables' names to their values.")
    if hasattr(source, "code"):
        source, name, flags = source.code, name or source.name, (*source.options, *flags)
    if name is not None and not isinstance(name, str):
        raise TypeError(f"name must be the kernel's name as text, not {name!r}.")
    text, file, directory = _read(source)
    request = (text, file, directory, name, tuple(flags), tuple(constants))

    def analyse() -> bytes:
        from mtc.compiler.analysis import Analysis  # Slow to import, and not needed when warm.

        analysis = Analysis(*request)
        return pickle.dumps((analysis.run(), analysis.files.digests))

    def is_current(entry: bytes) -> bool:
        headers = pickle.loads(entry)[1]
        return all(file_digest(path) == known for path, known in headers.items())

    parsed = Flags.parse(flags)
    where = (parsed.include_directories, "#include" in parsed.preamble and os.getcwd())
    # Pickled types belong to the NumPy that made them.
    key = ("describe", request, where, np.__version__)
    (program, types), _ = pickle.loads(cached(key, analyse, is_current))
    values = tuple(
        (symbol, to_bytes(given, constants[given], dtype))
        for given, (symbol, dtype) in zip(constants, types.items(), strict=True)
    )
    return replace(program, constants=values, digest=digest(program.digest, values))


def _read(source: object) -> tuple[str, str, str]:
    """The text, its name in messages, and the folder in which its local includes are."""
    if isinstance(source, str):
        if source.endswith((".cu", ".cuh")) and "\n" not in source:
            raise CompileError(f"{source!r} is a file's name, not CUDA. Pass Path({source!r}).")
        return source, "<kernel>", os.getcwd() if "include" in source else ""
    if not isinstance(source, os.PathLike):
        raise TypeError(
            f"A kernel's source is text, a Path or a cupy.RawKernel, not {type(source).__name__}."
        )
    path = Path(source)
    try:
        return path.read_text("utf-8", "replace"), str(path), str(path.absolute().parent)
    except OSError as error:
        raise CompileError(f"Can't read the kernel's source {path}: {error.strerror}.") from None
