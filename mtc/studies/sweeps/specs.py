"""The axes of a grid as typed on a command line: NAME=1,2,5 or NAME=START:STOP:COUNT[:log]."""

from __future__ import annotations

import csv
import math

import numpy as np
import pandas as pd

from mtc.studies.sweeps.designs import check_size
from mtc.studies.sweeps.errors import TableError
from mtc.studies.sweeps.reading import Cells

FORMS = "NAME=1,2,5 or NAME=START:STOP:COUNT or NAME=START:STOP:COUNT:log"


def parse_axis(text: str) -> Cells:
    """A table of one column, to be checked and converted like any other."""
    name, _, spec = (part.strip() for part in text.partition("="))
    source = f"--grid {text}"
    if not name or not spec:
        raise TableError(f"{source}: write {FORMS}")
    words = spec.split(":")
    if len(words) > 1 and all(map(_is_number, words[:2])):
        column = pd.Series(_spaced(words, source))
    else:
        (items,) = csv.reader([spec], skipinitialspace=True)
        column = pd.Series([item.strip() for item in items], dtype="string[pyarrow]")
    frame = column.to_frame(name).set_axis(range(1, len(column) + 1))
    return Cells(frame, source, typed=column.dtype.kind in "if")


def _is_number(word: str) -> bool:
    try:
        return math.isfinite(float(word))
    except ValueError:
        return False


def _spaced(words: list[str], source: str) -> np.ndarray:
    if len(words) < 3 or words[3:] not in ([], ["log"]):
        raise TableError(f"{source}: write {FORMS}")
    start, stop = float(words[0]), float(words[1])
    count = float(words[2]) if _is_number(words[2]) else 0
    if count < 1 or count % 1:
        raise TableError(f"{source}: COUNT is how many values to take, not a step, so 1 or more")
    check_size(int(count))
    if not words[3:]:
        values = np.linspace(start, stop, int(count))
    elif min(start, stop) > 0:
        # Rounded, so that a decade or a power of two comes out exactly.
        values = np.array(
            [float(f"{value:.13g}") for value in np.geomspace(start, stop, int(count))]
        )
    else:
        raise TableError(f"{source}: a logarithmic range must be above 0")
    typed_whole = all(word.strip().lstrip("+-").isdecimal() for word in words[:2])
    exact = max(abs(start), abs(stop)) < 2**53
    return values.astype(np.int64) if typed_whole and exact and not (values % 1).any() else values
