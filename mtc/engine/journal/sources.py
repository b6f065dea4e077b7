"""Tells the user's own code from libraries, and reads what only its source can say."""

from __future__ import annotations

import ast
import functools
import importlib.machinery
import importlib.util
import inspect
import os
import random
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import mtc
from mtc.engine.journal import bytecode

_MTC = os.path.dirname(mtc.__file__) + os.sep
_LIBRARIES = (sysconfig.get_path("stdlib") + os.sep, _MTC, "<frozen")
_NUMPY_MAKERS = frozenset(
    [
        "default_rng",
        "SeedSequence",
        "RandomState",
        "PCG64",
        "PCG64DXSM",
        "MT19937",
        "Philox",
        "SFC64",
    ]
)


def is_mtc(path: str) -> bool:
    return path.startswith(_MTC)


def is_own(path: str) -> bool:
    return not (path.startswith(_LIBRARIES) or "site-packages" in path or "dist-packages" in path)


def file_of(module: Any) -> str | None:
    path = getattr(module, "__dict__", {}).get("__file__")
    return path if isinstance(path, str) else None


def is_own_module(module: ModuleType | None) -> bool:
    if (path := file_of(module)) is not None:
        return is_own(path)
    folders = getattr(module, "__dict__", {}).get("__path__", ())
    return getattr(module, "__name__", "") == "__main__" or any(map(is_own, folders))


def version_of(module_name: str) -> str:
    """Of the library that a module is part of."""
    top = module_name.partition(".")[0]
    if top == "mtc" or top in sys.stdlib_module_names:
        return ""
    return str(getattr(sys.modules.get(top), "__dict__", {}).get("__version__", ""))


def imported_code(code: CodeType, package: str | None) -> dict[str, CodeType | str]:
    """The user's modules that import statements inside `code` lead to, directly or not.

    They are read, not imported: the script may never need them. A compiled one gives its path.
    """
    found: dict[str, CodeType | str] = {}
    pending = [(code, package)]
    while pending:
        for spec in _own_imports(*pending.pop()):
            if spec.name not in found and spec.origin:
                found[spec.name] = inner = _code_in(spec.origin)
                if isinstance(inner, CodeType):
                    pending.append((inner, spec.parent))
    return found


def _code_in(path: str) -> CodeType | str:
    try:
        return compile(Path(path).read_bytes(), path, "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return path


def _own_imports(code: CodeType, package: str | None) -> Iterator[importlib.machinery.ModuleSpec]:
    for module, names in bytecode.imports(code):
        if package or not module.startswith("."):
            absolute = importlib.util.resolve_name(module, package)
            for name in (absolute, *(f"{absolute}.{name}" for name in names)):
                yield from _own_specs(name.split("."))


def _own_specs(parts: list[str]) -> Iterator[importlib.machinery.ModuleSpec]:
    """Of a module and the packages above it."""
    spec = None
    for count in range(1, len(parts) + 1):
        name = ".".join(parts[:count])
        if spec is not None:
            folders = list(spec.submodule_search_locations or ())
            spec = importlib.machinery.PathFinder.find_spec(name, folders)
        elif name in sys.modules:
            spec = getattr(sys.modules[name], "__spec__", None)
        else:
            spec = importlib.util.find_spec(name)
        if spec is None or (spec.origin and not (spec.has_location and is_own(spec.origin))):
            return
        yield spec


def is_unseeded(generator: Any) -> bool:
    """Whether the operating system seeded it, so that no run can expect particular draws.

    A generator doesn't record that, so the user's source must bear it out. In doubt it is seeded.
    """
    text, given = _evidence(len(sys.modules))
    if given & {"setstate", "set_state"} or "generator.state =" in text:
        return False
    if isinstance(generator, random.Random):
        return bool(text) and not any(name == "Random" or "seed" in name.lower() for name in given)
    sequence = getattr(getattr(generator, "_bit_generator", generator), "seed_seq", None)
    entropy = getattr(sequence, "entropy", None)
    if not (isinstance(entropy, int) and 96 < entropy.bit_length() <= 128):
        return False
    if str(entropy) in text or f"{entropy:x}" in text:
        return False
    legacy = hasattr(generator, "_bit_generator")  # Such as the one in each SciPy distribution.
    return given.isdisjoint({"RandomState", "set_bit_generator"} if legacy else _NUMPY_MAKERS)


@functools.lru_cache(1)
def _evidence(module_count: int) -> tuple[str, set[str]]:
    """The user's source and command line, and the names that it calls with arguments."""
    texts = [_source(module) for module in list(sys.modules.values()) if is_own_module(module)]
    calls = set().union(*map(_calls_in, texts))
    text = " ".join([*texts, *sys.argv]).lower().replace("_", "") if calls else ""
    return text, {name for name, has_arguments in calls if has_arguments}


@functools.cache
def _source(module: ModuleType) -> str:
    try:
        return inspect.getsource(module)
    except (OSError, TypeError):
        return ""


@functools.cache
def _calls_in(source: str) -> frozenset[tuple[str, bool]]:
    """The name in each call, and whether it has an argument other than None."""
    try:
        calls = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
    except SyntaxError:  # It has been edited since it was imported.
        return frozenset()
    return frozenset(
        (
            getattr(call.func, "attr", None) or getattr(call.func, "id", ""),
            bool(call.keywords) or any(ast.unparse(each) != "None" for each in call.args[:1]),
        )
        for call in calls
    )
