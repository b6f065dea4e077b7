"""Finished calls of one task, and their form on disk. docs/journal.md specifies it."""

from __future__ import annotations

import functools
import itertools
import json
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from mtc.engine.journal.files import Condition, Conditions
from mtc.model.arrays import Arrays, host_bytes
from mtc.model.blobs import Blob, freeze
from mtc.model.indexing import Array, Ints, ints, join, offsets
from mtc.model.packing import Packed
from mtc.model.values import Objects, Outputs, Values


@dataclass
class Record:
    code: bytes
    verified: bool
    calls: Ints
    keys: Array
    sections: list[tuple[int, Values]]  # A count of rows, and their values.
    files: list[Conditions] | None  # By row.
    classes: dict[str, str]

    @cached_property
    def starts(self) -> Ints:
        """The first row of each section."""
        return offsets(ints([count for count, _ in self.sections]))

    @property
    def nbytes(self) -> int:
        return sum(24 * count + values.nbytes for count, values in self.sections)


class Encoded(NamedTuple):
    code: bytes
    verified: bool
    calls: bytes
    keys: bytes
    layout: str
    parts: list[Array]  # Bytes, to be stored end to end.


def merge(records: Sequence[Record]) -> Record:
    """One record from several of the same code, verified alike."""
    sections: list[tuple[int, Values]] = []
    every = (section for record in records for section in record.sections)
    for objects, run in itertools.groupby(every, lambda section: isinstance(section[1], Objects)):
        if objects:
            items: list[Any] = []
            for _, values in run:
                items += values.items  # type: ignore[union-attr]
            sections.append((len(items), Objects(items)))
        else:
            sections += run
    files = None
    if any(record.files for record in records):
        files = [row for record in records for row in record.files or [()] * len(record.calls)]
    calls, keys = join([each.calls for each in records]), join([each.keys for each in records])
    classes = {name: digest for record in records for name, digest in record.classes.items()}
    return Record(records[0].code, records[0].verified, calls, keys, sections, files, classes)


def encode(record: Record) -> Encoded:
    parts: list[Array] = []

    def store(data: Any) -> int:
        parts.append(host_bytes(data))
        return len(parts) - 1

    def plain(item: Any) -> Any:
        if type(item) is not Packed:
            return item
        pieces = (item.data, *item.buffers)
        row = item.is_array, *(data if type(data) is bytes else store(data) for data in pieces)
        return (item.classes, *row) if item.classes else row

    sections: list[dict[str, Any]] = []
    for count, values in record.sections:
        if isinstance(values, Objects):
            items = values.items
            items = list(map(plain, items)) if Packed in set(map(type, items)) else items
            sections.append({"rows": count, "objects": store(pickle.dumps(items, 5))})
            continue
        outputs = [
            {
                "name": name,
                "dtype": dtype_to_descr(arrays.dtype),
                "shapes": [list(map(int, shape)) for shape in arrays.shapes],
                "kinds": None if arrays.kinds is None else arrays.kinds.tolist(),
                "data": store(arrays.data),
            }
            for name, arrays in zip(values.names, values.arrays, strict=True)
        ]
        sections.append({"rows": count, "outputs": outputs})
    layout = {"parts": list(map(len, parts)), "sections": sections, "classes": record.classes}
    if record.files is not None:
        numbers: dict[Conditions, int] = {}
        rows = [numbers.setdefault(conditions, len(numbers)) for conditions in record.files]
        layout["files"] = {"sets": list(numbers), "rows": rows}
    calls, keys = record.calls.astype("<i8", copy=False), record.keys.astype("<u8", copy=False)
    return Encoded(
        record.code, record.verified, calls.tobytes(), keys.tobytes(), json.dumps(layout), parts
    )


def decode_index(calls: bytes, keys: bytes) -> tuple[Ints, Array]:
    return np.frombuffer(calls, "<i8"), np.frombuffer(keys, "<u8").reshape(-1, 2)


def decode(encoded: Encoded) -> Record:
    """`encoded.parts` holds all the bytes, in one array."""
    layout = json.loads(encoded.layout)
    parts = np.split(encoded.parts[0], np.cumsum(layout["parts"], dtype=np.int64)[:-1])
    sections = [(each["rows"], _values(each, parts)) for each in layout["sections"]]
    files = None
    if "files" in layout:
        sets = [tuple(Condition(*file) for file in each) for each in layout["files"]["sets"]]
        files = [sets[number] for number in layout["files"]["rows"]]
    index = decode_index(encoded.calls, encoded.keys)
    return Record(encoded.code, encoded.verified, *index, sections, files, layout["classes"])


def _values(section: dict[str, Any], parts: list[Array]) -> Values:
    if "objects" in section:
        items = pickle.loads(parts[section["objects"]].data)
        return Objects(list(_packed(items, parts)) if tuple in set(map(type, items)) else items)
    arrays = [
        Arrays(
            descr_to_dtype(_as_descr(output["dtype"])),
            freeze(parts[output["data"]]),
            section["rows"],
            [tuple(shape) for shape in output["shapes"]],
            None if output["kinds"] is None else ints(output["kinds"]),
        )
        for output in section["outputs"]
    ]
    return Outputs(tuple(output["name"] for output in section["outputs"]), tuple(arrays))


def _as_descr(described: Any) -> Any:
    """JSON has turned its tuples into lists."""
    if isinstance(described, str):
        return described
    return [(name, _as_descr(kind), *map(tuple, shape)) for name, kind, *shape in described]


def _packed(items: list[Any], parts: list[Array]) -> Iterator[Any]:
    for item in items:
        if type(item) is tuple:
            # The pickle of its classes comes first, if they were kept apart.
            fields: Any = item if type(item[0]) is bytes else (b"", *item)
            classes, is_array, data, *buffers = fields
            data = data if type(data) is bytes else Blob.of(parts[data])
            blobs = tuple(Blob.of(parts[each]) for each in buffers)
            item = Packed(data, blobs, is_array=is_array, classes=classes)
        yield item


def with_classes(values: Values, renamed: dict[str, str]) -> Values:
    """Point pickles at this process's classes, or each would define a look-alike of its own."""

    def replace(data: bytes) -> bytes:
        for old, new in renamed.items():
            data = data.replace(old.encode(), new.encode())
        return data

    replace_shared = functools.cache(replace)

    def rename(item: Any) -> Any:
        if type(item) is not Packed:
            return item
        if item.classes:
            return item._replace(classes=replace_shared(item.classes))
        data = replace(host_bytes(item.data).tobytes())
        return item._replace(data=freeze(np.frombuffer(data, np.uint8)))

    return Objects(list(map(rename, values.items))) if isinstance(values, Objects) else values
