"""The optional parts of an installation."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from mtc.cluster import NEEDED_MODULES


class Extra(NamedTuple):
    name: str
    purpose: str
    modules: tuple[str, ...]

    def remedy(self, missing: Iterable[str]) -> str:
        command = f"`pip install '.[{self.name}]'` in mtc's folder"
        return f"For {self.purpose}: {command} brings {', '.join(missing)}."


JIT = Extra("jit", "@mtc.jit", ("numba",))
CLUSTER = Extra("cluster", "sites and batch jobs", NEEDED_MODULES)
TABLES = Extra(
    "tables", "sweeps and plots", ("pandas", "pyarrow", "openpyxl", "scipy", "matplotlib")
)
EXTRAS = (JIT, CLUSTER, TABLES)
