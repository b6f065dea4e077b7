"""What a Python parameter's annotation asks of a table's cells.

Annotations are read as text, since they may be text already and name what can't be looked up.
"""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

SIMPLE = ("int", "float", "bool", "str")
_WRAPPED = re.compile(r"(Optional|Union|Annotated)\[(.*)\]")
_ARGUMENTS = re.compile(r"\[[^][]*\]")


def outline(annotation: str) -> tuple[str, bool]:
    """The name of its one type, or "" if it allows several; and whether it allows None."""
    text, optional = re.sub(r"\s|\w+\.", "", annotation).strip("'\""), False
    while wrapped := _WRAPPED.fullmatch(text):
        wrapper, text = wrapped.groups()
        optional |= wrapper == "Optional"
        text = text.partition(",")[0] if wrapper == "Annotated" else text
    while _ARGUMENTS.search(text):
        text = _ARGUMENTS.sub("", text)
    given = set(re.split("[|,]", text))
    kinds = given.difference(_NONE)
    return kinds.pop() if len(kinds) == 1 else "", optional or not given.isdisjoint(_NONE)


def _from_list(kind: Callable[[Any], Any], cell: Any) -> Any:
    if isinstance(cell, np.ndarray):  # As from Parquet, where one with axes is of arrays.
        return cell if kind is np.array and cell.dtype != object else kind(_listed(cell))
    try:
        items = json.loads(cell) if isinstance(cell, str) else cell
    except ValueError:
        items = None
    if not isinstance(items, list):
        raise ValueError("write a list, such as [1, 2, 3]")
    return kind(items)


def _listed(cell: Any) -> Any:
    if not isinstance(cell, np.ndarray):
        return cell
    return list(map(_listed, cell)) if cell.dtype == object else cell.tolist()


_NONE = ("None", "NoneType")
_CONTAINERS: dict[Callable[[Any], Any], tuple[str, ...]] = {
    np.array: ("ndarray", "NDArray"),
    list: ("list", "List"),
    tuple: ("tuple", "Tuple"),
}
MAKERS: dict[str, Callable[[Any], Any]] = {
    "Path": lambda cell: Path(str(cell)),
    "complex": lambda cell: complex(str(cell).replace(" ", "")),
    **{
        name: functools.partial(_from_list, kind)
        for kind, names in _CONTAINERS.items()
        for name in names
    },
}
