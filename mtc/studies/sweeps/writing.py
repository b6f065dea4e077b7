"""Writes a table of results. Text stays text, and no file is ever left half written."""

from __future__ import annotations

import csv
import json
import os
import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import NoneType
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from mtc.model import anatomy
from mtc.studies.sweeps import names, numerals
from mtc.studies.sweeps.errors import TableError

XLSX_ROWS, XLSX_COLUMNS, XLSX_CHARACTERS = 1_048_575, 16_384, 32_767
_NESTED = (np.ndarray, list, tuple, dict, pd.Series, pd.DataFrame)
_FORMULA_START = r"^\s*[=+@-]|^[\t\r]"
# Unquoted, these would start a new cell or row in some spreadsheets.
_FALSE_BREAK = r"\r|[;\t]\s*[=+@-]"


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """Writes in the format that the path's suffix names."""
    check_format(path, len(frame))
    with replacing(path) as draft:
        WRITERS[path.suffix.lower()](frame, draft)


def check_format(path: Path, rows: int) -> None:
    if path.suffix.lower() not in WRITERS:
        raise TableError(f"{path} must end in {', '.join(WRITERS)}, or in / for a folder")
    if path.suffix.lower() == ".xlsx" and rows > XLSX_ROWS:
        raise TableError(f"a sheet holds {XLSX_ROWS:,} rows, not {rows:,}: write CSV or Parquet")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A hidden file to write, which takes the place of `path` once it is whole and on disk."""
    path = path.resolve()
    draft = path.with_name(f".{secrets.token_hex(6)}.draft{path.suffix}")
    try:
        yield draft
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
    except OSError as error:
        raise TableError(f"can't write {path}: {error.strerror or error}") from error
    finally:
        draft.unlink(missing_ok=True)


def to_arrow(frame: pd.DataFrame) -> pa.Table:
    return pa.table({str(name): _arrow_column(column) for name, column in frame.items()})


def _arrow_column(column: pd.Series) -> pa.Array:
    if isinstance(column.dtype, pd.StringDtype):
        return pa.array(column, pa.large_string())
    if column.dtype != object and not _has_intervals(column.dtype):
        with suppress(pa.ArrowException):  # As for complex numbers and long doubles.
            return pa.array(column)
    cells = column.tolist()
    kinds = set(map(type, cells))
    if not any(issubclass(kind, dict | pd.Series) for kind in kinds):  # Arrow would mangle keys.
        # Arrow refuses arrays of several dtypes, or crashes on them.
        dtypes = {cell.dtype for cell in cells if isinstance(cell, np.ndarray)}
        change = _listed if len(dtypes) > 1 else _arrow_cell
        with suppress(pa.ArrowException, OverflowError, UnicodeError):
            return pa.array(cells if kinds <= {str, NoneType} else list(map(change, cells)))
    # Parquet has no type for these values, or none for all of them.
    return pa.array(list(map(as_text, cells)), pa.large_string())


def _has_intervals(dtype: Any) -> bool:
    """As `pd.cut` makes. Parquet can't give such categories back."""
    return isinstance(getattr(dtype, "categories", None), pd.IntervalIndex | pd.PeriodIndex)


def _arrow_cell(cell: Any) -> Any:
    if isinstance(cell, np.ndarray) and type(cell) is not np.ndarray:
        return cell.tolist()  # With None for what is masked.
    if isinstance(cell, np.ndarray) and cell.ndim > 1:
        return [_arrow_cell(row) for row in cell]
    return None if cell is pd.NA else cell


def _listed(cell: Any) -> Any:
    if not isinstance(cell, np.ndarray):
        return _arrow_cell(cell)
    return (cell.astype(str) if cell.dtype.kind in "mM" else cell).tolist()


def as_text(cell: Any) -> str | None:
    """A cell that is no number. Arrays, lists and dicts become JSON, in full."""
    if type(cell) is str:
        return _encodable(cell)
    if cell is None or cell is pd.NA or (isinstance(cell, float) and cell != cell):
        return None
    return _json_text(cell) if _is_nested(cell) else _encodable(_in_full(cell))


def _is_nested(value: Any) -> bool:
    has_axes = anatomy.is_array(value) and bool(getattr(value, "ndim", 0))
    return isinstance(value, _NESTED) or has_axes or anatomy.is_sparse(value)


def _in_full(value: Any) -> str:
    if isinstance(value, int | float | os.PathLike | np.generic):
        return str(value)
    with np.printoptions(threshold=sys.maxsize, floatmode="unique"):  # For the arrays in it.
        return str(value)


def _json_text(value: Any) -> str:
    return _encodable(json.dumps(_plain(value), default=_in_full, ensure_ascii=False))


def _plain(value: Any) -> Any:
    """In JSON's types, where `str` would abridge an array or a table."""
    if isinstance(value, pd.DataFrame):
        only_numbers_rows = value.index.name is None and value.index.equals(
            pd.RangeIndex(len(value))
        )
        value = value.reset_index(drop=only_numbers_rows, allow_duplicates=True)
        value = _columns_of(value)
    elif anatomy.is_sparse(value):
        value = anatomy.parts_of(value)
    elif not isinstance(value, _NESTED) and _is_nested(value):  # Another library's array.
        value = value.tolist() if hasattr(value, "tolist") else np.asarray(value)
    if isinstance(value, dict | pd.Series):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic) and value.dtype != object:
        return value.tolist()
    return list(map(_plain, value)) if isinstance(value, _NESTED) else value


def _columns_of(frame: pd.DataFrame) -> dict[str, list[Any]]:
    columns: dict[str, list[Any]] = {}
    for name, column in frame.items():
        columns[names.unused(str(name), "_2", columns)] = column.tolist()
    return columns


def _encodable(text: str) -> str:
    """A file's name, in a result or an error, may hold bytes that are not text."""
    return text.encode(errors="backslashreplace").decode()


def _write_parquet(frame: pd.DataFrame, path: Path) -> None:
    pq.write_table(to_arrow(frame), path)


def _delimited(separator: str) -> Callable[[pd.DataFrame, Path], None]:
    def write(frame: pd.DataFrame, path: Path) -> None:
        headings = _defused(pd.Series(frame.columns, dtype=object))
        texts = {name: _defused(frame[name]) for name in frame if frame[name].dtype.kind in "OU"}
        cells = map(pa.array, [headings, *texts.values()])
        risky = any(numerals.matches(column, _FALSE_BREAK).any() for column in cells)
        safe = frame.copy(deep=False)
        for name, text in texts.items():
            safe[name] = text
        quoting: Any = csv.QUOTE_NONNUMERIC if risky else csv.QUOTE_MINIMAL
        safe.to_csv(path, sep=separator, index=False, header=list(headings), quoting=quoting)

    return write


def _defused(column: pd.Series) -> pd.Series:
    """Text, with an apostrophe before any that a spreadsheet would run as a formula."""
    if not isinstance(column.dtype, pd.StringDtype):
        column = pd.Series(map(as_text, column.tolist()), column.index, dtype=object)
    text = column.astype("string[pyarrow]").fillna("")
    cells = pa.array(text)
    formulas = numerals.matches(cells, _FORMULA_START)
    if formulas.any():
        text = text.mask(formulas & ~numerals.is_number(cells), "'" + text)
    return text


def _records(frame: pd.DataFrame) -> Iterator[list[Any]]:
    """Rows of Python values, with None for what is missing."""
    for row in frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None):
        yield [cell.item() if isinstance(cell, np.generic) else cell for cell in row]


def _write_json(frame: pd.DataFrame, path: Path) -> None:
    lines = (_json_text(dict(zip(frame.columns, row, strict=True))) for row in _records(frame))
    path.write_text("[\n" + ",\n".join(lines) + "\n]\n", "utf-8")


def _write_xlsx(frame: pd.DataFrame, path: Path) -> None:
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    rows = [list(frame.columns), *_records(frame)]
    rows = [[cell if _excel_holds(cell) else as_text(cell) for cell in row] for row in rows]
    longest = max(len(cell) if isinstance(cell, str) else 0 for row in rows for cell in row)
    if longest > XLSX_CHARACTERS or len(frame.columns) > XLSX_COLUMNS:
        raise TableError(
            f"a sheet holds {XLSX_COLUMNS:,} columns and {XLSX_CHARACTERS:,} characters a cell, "
            "and these results need more: write CSV or Parquet"
        )
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("results")

    def text_cell(text: str) -> Any:
        cell = WriteOnlyCell(
            sheet, ILLEGAL_CHARACTERS_RE.sub(lambda bad: ascii(bad[0])[1:-1], text)
        )
        cell.data_type = "s"  # Else a leading = would make it a formula.
        return cell

    for row in rows:
        sheet.append([text_cell(cell) if isinstance(cell, str) else cell for cell in row])
    book.save(path)


def _excel_holds(cell: Any) -> bool:
    if isinstance(cell, int):
        return abs(cell) < 10**15  # It keeps 15 digits.
    return isinstance(cell, float) and bool(np.isfinite(cell))


WRITERS: dict[str, Callable[[pd.DataFrame, Path], None]] = {
    ".csv": _delimited(","),
    ".tsv": _delimited("\t"),
    ".parquet": _write_parquet,
    ".xlsx": _write_xlsx,
    ".json": _write_json,
}
