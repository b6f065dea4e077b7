"""A folder of Parquet parts that holds the results of one sweep, and reads as one table."""

from __future__ import annotations

import errno
import fcntl
import json
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mtc.studies.sweeps.errors import TableError
from mtc.studies.sweeps.identity import INPUTS
from mtc.studies.sweeps.results import ERROR, RESULT
from mtc.studies.sweeps.writing import as_text, replacing

MANIFEST = "_sweep.json"  # Readers of Parquet skip names that start with _ or a dot.
FORMAT = 1
_ANY_INTEGER = pa.decimal128(20)


@contextmanager
def opened(path: Path, identity: dict[str, str], rows: int) -> Iterator[Folder]:
    """The folder, for this process alone. Parts of any other sweep are refused, never mixed in."""
    with ExitStack() as stack:
        try:
            path.mkdir(parents=True, exist_ok=True)
            visible = [entry for entry in path.iterdir() if entry.name[0] not in "._"]
            if visible and not (path / MANIFEST).exists():
                raise TableError(
                    f"{path} holds other files; give the results a folder of their own"
                )
            manifest = stack.enter_context((path / MANIFEST).open("a+"))
        except OSError as error:
            raise TableError(f"can't write results to {path}: {error.strerror}") from None
        _lock(manifest, path)
        for draft in path.glob(".*.draft.parquet"):  # Left by a killed run.
            draft.unlink()
        folder = Folder(path)
        _claim(manifest, folder, {"format": FORMAT, "rows": rows, **identity})
        yield folder


def _lock(manifest: IO[str], path: Path) -> None:
    try:
        fcntl.flock(manifest, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise TableError(f"another sweep is writing to {path}; wait for it to end") from None
    except OSError as error:
        if error.errno != errno.ENOSYS:  # Lustre may be mounted without locks.
            raise


def _claim(manifest: IO[str], folder: Folder, expected: dict[str, object]) -> None:
    manifest.seek(0)
    text = manifest.read()
    if text == json.dumps(expected):
        return
    if any(len(folder.failed_rows(start)) < length for start, length in folder.parts()):
        changed = "task" if str(expected["table"]) in text else "table"
        raise TableError(
            f"{folder.path} holds the results of a sweep with another {changed}; "
            "choose a new folder, or delete this one"
        )
    for start, _ in folder.parts():  # Errors alone are not worth keeping once the task is mended.
        folder.file(start).unlink()
    (folder.path / INPUTS).unlink(missing_ok=True)
    manifest.truncate(0)
    manifest.write(json.dumps(expected))
    manifest.flush()


class Folder:
    """Each part is named by its first row, so the names sort in the table's order."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def file(self, start: int) -> Path:
        return self.path / f"part-{start:012}.parquet"

    def parts(self) -> list[tuple[int, int]]:
        """The first row and the length of each part."""
        parts = []
        for file in sorted(self.path.glob(f"part-{'[0-9]' * 12}.parquet")):
            try:
                parts.append(
                    (int(file.stem.removeprefix("part-")), pq.read_metadata(file).num_rows)
                )
            except (pa.ArrowException, OSError):
                raise TableError(f"{file} is damaged; delete it to run its rows again") from None
        return parts

    def failed_rows(self, start: int, file_columns: Sequence[str] = ()) -> np.ndarray:
        """Those with an error, and those whose files, named in these columns, are gone."""
        part = pq.ParquetFile(self.file(start)).read([ERROR, *file_columns])
        failed = part[ERROR].is_valid().to_numpy(zero_copy_only=False)
        for name in file_columns:
            failed = failed | [
                not (path and os.path.exists(path)) for path in part[name].to_pylist()
            ]
        return np.flatnonzero(failed)

    def add(self, start: int, part: pa.Table) -> None:
        with replacing(self.file(start)) as draft:
            # Dictionaries help text, but take most of the time for numbers.
            texts = [field.name for field in part.schema if field.type == pa.large_string()]
            pq.write_table(_conformed(part, _common([part.schema])), draft, use_dictionary=texts)

    def amend(self, start: int, rows: np.ndarray, replacement: pa.Table) -> None:
        part = pq.ParquetFile(self.file(start)).read()
        schema = _common([part.schema, replacement.schema])
        both = pa.concat_tables([_conformed(table, schema) for table in (part, replacement)])
        order = np.arange(len(part))
        order[rows] = len(part) + np.arange(len(rows))
        self.add(start, both.take(order))

    def unify(self) -> None:
        """Gives all parts the same columns and types, as readers go by the first part's."""
        schemas = {start: pq.read_schema(self.file(start)) for start, _ in self.parts()}
        common = _common(list(schemas.values()))
        for start, schema in schemas.items():
            if schema != common:
                self.add(start, _conformed(pq.ParquetFile(self.file(start)).read(), common))


def _common(schemas: Sequence[pa.Schema]) -> pa.Schema:
    """Every column, with a type that holds all its values: a wider one, or else text."""
    types: dict[str, dict[pa.DataType, None]] = {}
    known = {name for schema in schemas for name in schema.names}
    headings = [_renamed(schema.names, known) for schema in schemas]
    for schema, names in zip(schemas, headings, strict=True):
        for name, kind in zip(names, schema.types, strict=True):
            types.setdefault(name, {})[kind] = None
    # A part in which every row failed can't know that the task returns a dict.
    if list(types.get(RESULT, ())) == [pa.null()] and any(RESULT not in h for h in headings):
        del types[RESULT]
    types.pop(ERROR, None)
    fields = [(name, _widest(list(found))) for name, found in types.items()]
    return pa.schema([*fields, (ERROR, pa.large_string())])


def _renamed(names: list[str], known: Collection[str]) -> list[str]:
    """A carried column gives way to an output of its name, though this part lacks that output."""
    moved = {name for name in names if f"{name}_in" in known and f"{name}_in" not in names}
    return [f"{name}_in" if name in moved else name for name in names]


def _widest(types: list[pa.DataType]) -> pa.DataType:
    if any(map(pa.types.is_list, types)):  # A kernel's outputs of one element came as numbers.
        types = [pa.list_(kind) if _is_number(kind) else kind for kind in types]
    if pa.uint64() in types and any(map(pa.types.is_signed_integer, types)):
        types = [_ANY_INTEGER if pa.types.is_integer(kind) else kind for kind in types]
    try:
        singles = [pa.schema([("column", kind)]) for kind in types]
        return pa.unify_schemas(singles, promote_options="permissive").types[0]
    except pa.ArrowException:
        return pa.large_string()


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def _conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    table = table.rename_columns(_renamed(table.column_names, schema.names))

    def column(field: pa.Field) -> pa.Array:
        if field.name not in table.column_names or table[field.name].type == pa.null():
            return pa.nulls(len(table), field.type)
        values = table[field.name]
        if field.type == pa.large_string() and values.type != field.type:
            return pa.array(map(as_text, values.to_pylist()), field.type)
        if pa.types.is_list(field.type) and _is_number(values.type):
            lists = [None if number is None else [number] for number in values.to_pylist()]
            values = pa.array(lists, pa.list_(values.type))
        return values.cast(field.type, safe=not pa.types.is_floating(field.type))

    return pa.table([column(field) for field in schema], schema=schema)
