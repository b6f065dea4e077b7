"""Finds the table in a file, and yields its cells as they were typed."""

from __future__ import annotations

import csv
import itertools
import json
import re
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mtc.studies.sweeps.errors import TableError
from mtc.studies.sweeps.names import plain
from mtc.studies.sweeps.numerals import MARK_NAMES, Convention

HEADER_SEARCH_ROWS = 200
CHUNK_CELLS = 500_000
TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
# People separate with semicolons because their numbers have commas.
SEPARATORS = {
    ",": Convention("."),
    ";": Convention(",", certain=False),
    "\t": Convention(".", certain=False),
    "|": Convention(".", certain=False),
}
_NUMERIC = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")


@dataclass(frozen=True)
class TableFile:
    """A table's path, with answers to what the file itself may leave open."""

    path: Path | str
    sheet: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"

    def __post_init__(self) -> None:
        if self.decimal not in (None, *MARK_NAMES):
            raise TableError(f"decimal must be '.' or ',', not {self.decimal!r}")


class Cells(NamedTuple):
    """Rows of a table. The frame's index is what messages call each row."""

    frame: pd.DataFrame
    source: str
    typed: bool = False  # Text in it is meant as text.
    convention: Convention = Convention()


class _Header(NamedTuple):
    known_names: int
    words: int
    position: int

    @property
    def merit(self) -> tuple[int, int]:
        return self.known_names, self.words


def read(file: TableFile, parameters: Collection[str]) -> Iterator[Cells]:
    """The file's rows, a chunk at a time. `parameters` help to tell the header from a title."""
    path = Path(file.path).expanduser()
    try:
        for cells in _chunks(path, file, {plain(name) for name in parameters}):
            chosen = file.decimal and Convention(file.decimal, chosen=True)
            yield cells._replace(convention=chosen or cells.convention)
    except TableError:
        raise
    except UnicodeDecodeError as error:
        raise TableError(
            f"{path} is not {error.encoding} text: save it as 'CSV UTF-8', or name its encoding, "
            "as in --encoding cp1252 or --encoding utf-16"
        ) from None
    except OSError as error:
        raise TableError(f"can't read {path}: {error.strerror or error}") from None
    except (ValueError, LookupError, csv.Error, zipfile.BadZipFile, pa.ArrowException) as error:
        raise TableError(f"can't read {path} as {path.suffix[1:].upper()}: {error}") from None


def _chunks(path: Path, file: TableFile, wanted: set[str]) -> Iterable[Cells]:
    suffix = path.suffix.lower()
    if path.stat().st_size == 0 and path.is_file():
        raise TableError(f"{path} is empty")
    if suffix in TEXT_SUFFIXES:
        return _delimited(path, file.encoding, wanted)
    if suffix in (".xlsx", ".xlsm"):
        return [_workbook(path, file.sheet, wanted)]
    if suffix in (".json", ".jsonl"):
        return [_json(path, file.encoding)]
    if suffix in (".parquet", ".pq") or path.is_dir():
        frame = with_index_as_columns(pq.read_table(path).to_pandas(integer_object_nulls=True))
        return [Cells(frame.set_axis(range(1, len(frame) + 1)), str(path), typed=True)]
    raise TableError(f"{path}: a table must be a .csv, .tsv, .xlsx, .json, .jsonl or .parquet file")


def with_index_as_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """A named index is data; an unnamed one only numbers the rows."""
    named = [name for name in frame.index.names if name is not None and name not in frame]
    return (frame.reset_index(named) if named else frame).reset_index(drop=True)


def _find_header(rows: Sequence[Sequence[Any]], wanted: set[str]) -> _Header:
    """The first row that names the most parameters, and among those has the most words."""
    candidates = [_Header(0, 0, 0)]
    for position, row in enumerate(rows[:HEADER_SEARCH_ROWS]):
        texts = [cell.strip() for cell in row if isinstance(cell, str) and cell.strip()]
        words = sum(not _NUMERIC.fullmatch(text) for text in texts)
        candidates.append(_Header(len(wanted & set(map(plain, texts))), words, position))
    return max(candidates, key=lambda header: header.merit)


def _delimited(path: Path, encoding: str, wanted: set[str]) -> Iterator[Cells]:
    with path.open(encoding=encoding, newline="") as stream:
        opening = list(itertools.islice(stream, HEADER_SEARCH_ROWS))
        separator, header = _find_separator(opening, wanted)
        lines = itertools.chain(opening, stream)
        # A title need not be valid CSV, but in the body a stray quote could swallow rows.
        above = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        reader = csv.reader(lines, above.dialect, strict=True)
        headings = next(itertools.islice(above, header.position, None), [])
        first, size = header.position + 2, CHUNK_CELLS // (len(headings) + 4) + 1
        try:
            # As tuples, since the garbage collector would search lists again and again.
            while rows := list(map(tuple, itertools.islice(reader, size))):
                frame = _text_frame(rows, headings, first, str(path))
                yield Cells(frame, str(path), convention=SEPARATORS[separator])
                first += len(rows)
        except csv.Error as error:
            raise TableError(
                f"{path}, line {above.line_num + reader.line_num}: {error}; "
                "look there and above for a quotation mark out of place"
            ) from None


def _find_separator(lines: list[str], wanted: set[str]) -> tuple[str, _Header]:
    def trial(separator: str) -> tuple[tuple[int, ...], str, _Header]:
        rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True)) or [[]]
        header = _find_header(rows, wanted)
        body = rows[header.position :]
        # With one column, only the rows can show that its commas are decimal marks.
        fits = all(not "".join(row[len(body[0]) :]).strip() for row in body)
        return (*header.merit, fits), separator, header

    return max(map(trial, SEPARATORS), key=lambda tried: tried[0])[1:]


def _text_frame(
    rows: list[tuple[str, ...]], headings: list[str], first: int, source: str
) -> pd.DataFrame:
    width = len(headings)
    if set(map(len, rows)) != {width}:
        for number, row in enumerate(rows, first):
            if "".join(row[width:]).strip():
                raise TableError(
                    f"{source}, row {number} has {len(row)} cells, but the header has {width}; "
                    "put quotes around any cell that contains the separator"
                )
        rows = [(row + ("",) * width)[:width] for row in rows]
    cells = pa.array(list(itertools.chain.from_iterable(rows)), pa.large_string())
    text = pd.array(pc.utf8_trim_whitespace(cells), "string[pyarrow]")
    frame = pd.DataFrame({at: text[at::width] for at in range(width)})
    frame.index += first
    return frame.set_axis(headings, axis=1)[frame.ne("").any(axis=1)]


def _workbook(path: Path, sheet: str | None, wanted: set[str]) -> Cells:
    import openpyxl

    with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
        sheets = {page.title: page for page in book.worksheets}
        if sheet is not None and sheet not in sheets:
            raise TableError(f"{path} has no sheet '{sheet}', only {', '.join(map(repr, sheets))}")
        visible = [title for title, page in sheets.items() if page.sheet_state == "visible"]
        headers = {
            title: _find_header(_sheet_rows(sheets[title], HEADER_SEARCH_ROWS), wanted)
            for title in (visible if sheet is None else [sheet])
        }
        title = max(headers, key=lambda title: headers[title].merit)
        header = headers[title]
        rivals = [name for name in headers if headers[name].known_names == header.known_names]
        if header.known_names and len(rivals) > 1:
            raise TableError(
                f"{path}: the sheets {' and '.join(map(repr, rivals))} each have the task's "
                "columns; choose one with --sheet or sheet="
            )
        rows = _sheet_rows(sheets[title])[header.position :] or [[]]
    width = max(map(len, rows))
    frame = pd.DataFrame([row + [None] * (width - len(row)) for row in rows], dtype=object)
    frame.index += header.position + 1
    headings = ["" if cell is None else str(cell) for cell in frame.iloc[0]]
    body = frame.iloc[1:].set_axis(headings, axis=1).dropna(how="all")
    return Cells(body, f"{path}, sheet '{title}'", convention=Convention(certain=False))


def _sheet_rows(page: Any, limit: int | None = None) -> list[list[Any]]:
    page.reset_dimensions()  # Some programs record the wrong size.
    return [list(map(_shown, row)) for row in itertools.islice(page.iter_rows(), limit)]


def _shown(cell: Any) -> Any:
    value = cell.value
    if isinstance(value, str):
        return value.strip() or None
    if type(value) is int and re.fullmatch("00+", cell.number_format or ""):
        return f"{value:0{len(cell.number_format)}}"  # Typed and shown as 007, stored as 7.
    return value


def _json(path: Path, encoding: str) -> Cells:
    text = path.read_text(encoding)
    if path.suffix.lower() == ".jsonl":
        data = [json.loads(line) for line in text.split("\n") if line.strip()]
    else:
        data = json.loads(text)
    if (
        isinstance(data, dict)
        and len(data) == 1
        and _are_records(only := next(iter(data.values())))
    ):
        data = only
    if isinstance(data, dict) and not any(isinstance(item, list | dict) for item in data.values()):
        data = [data]
    if not (isinstance(data, dict) or _are_records(data)):
        raise TableError(f"{path} must hold a list of objects, or an object of columns")
    frame = pd.DataFrame(data, dtype=object)
    return Cells(frame.set_axis(range(1, len(frame) + 1)).dropna(how="all"), str(path))


def _are_records(data: Any) -> bool:
    return isinstance(data, list) and all(isinstance(item, dict) for item in data)
