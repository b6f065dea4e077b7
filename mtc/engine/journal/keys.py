"""A call's key: 128 bits from its code, its arguments and the values of its producers.

Keys are made a column at a time. A value's digest must not depend on how its column happens to be
stored, since that changes with the moment at which a batch was sealed.
"""

from __future__ import annotations

import collections
import functools
import marshal
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xxhash

from mtc.engine.journal.files import Mention, bare_file_names, may_name_file
from mtc.engine.journal.fingerprints import (
    Apart,
    Fingerprint,
    Walk,
    dtype_name,
    small_array_fingerprint,
)
from mtc.model.arrays import Arrays, Snapshot, Snapshots, host_bytes, raw_bytes
from mtc.model.batch import Batch, Column, Constant
from mtc.model.blobs import BLOB_BYTES, Blob
from mtc.model.indexing import (
    EVERY_ROW,
    Array,
    Ints,
    Rows,
    as_slice,
    groups,
    ints,
    mix,
    offsets,
)
from mtc.model.packing import Inline, Link, Packed
from mtc.model.task import Function, Task
from mtc.model.values import OUTPUT_BITS, OUTPUT_MASK, Objects, Values, take
from mtc.node.legs import Known

_SHORT_WORDS = 16  # Longer rows are hashed one by one.
_SHORT_BYTES = 8 * _SHORT_WORDS
_SALTS = mix(np.arange(1, 2 * _SHORT_WORDS + 1)).reshape(_SHORT_WORDS, 1, 2)
_MOST_CACHED = 4096


@dataclass
class Digests:
    """One for each row, or one for all rows; with the files that they mention."""

    words: Array  # Of shape (rows, 2).
    files: dict[int, frozenset[Mention]] = field(default_factory=dict)  # By row.
    shared: frozenset[Mention] = frozenset()
    seeded: bool = False  # Some draw from a generator that each call reseeds with its id.

    @classmethod
    def blank(cls, count: int) -> Digests:
        return cls(np.zeros((count, 2), np.uint64))

    def fold(self, rows: Rows, other: Digests) -> None:
        """Mix other digests into those of these rows. The order of folding counts."""
        self.put(rows, replace(other, words=mix(self.words[rows] + other.words)))

    def put(self, rows: Rows, other: Digests) -> None:
        self.words[rows] = other.words
        self.seeded |= other.seeded
        if not (other.files or other.shared):
            return
        numbers = np.arange(len(self.words))[rows].tolist()
        files = [(numbers[row], mentions) for row, mentions in other.files.items()]
        if len(numbers) == len(self.words):
            self.shared |= other.shared
        elif other.shared:
            files += [(row, other.shared) for row in numbers]
        for row, mentions in files:
            self.files[row] = self.files[row] | mentions if row in self.files else mentions

    def __getitem__(self, rows: Ints) -> Digests:
        found = enumerate(rows.tolist() if self.files else ())
        files = {new: self.files[old] for new, old in found if old in self.files}
        return Digests(self.words[rows], files, self.shared, self.seeded)

    def for_all(self) -> Digests:
        """The digest of one row, as that of every row."""
        return Digests(self.words, {}, self.shared.union(*self.files.values()), self.seeded)


def _words(digests: Iterable[bytes]) -> Array:
    return np.frombuffer(b"".join(digests), "<u8").reshape(-1, 2)


@functools.lru_cache(_MOST_CACHED)
def _digest_of(*description: Any) -> bytes:
    return xxhash.xxh3_128_digest(ascii(description).encode())


def _tag(*description: Any) -> Array:
    return _words([_digest_of(*description)])


def _numbers(kind: str, numbers: Array) -> Digests:
    return Digests(mix(numbers.view(np.uint64)[:, np.newaxis] + _tag(kind)))


class Keys:
    def __init__(self) -> None:
        self.classes: dict[str, str] = {}
        self._cache: dict[Any, Any] = {}
        self._apart: Apart = {}

    def _cached(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self._cache:
            if len(self._cache) >= _MOST_CACHED:
                self._cache.clear()
                self._apart.clear()
            self._cache[key] = make()
        return self._cache[key]

    def code(self, task: Task) -> Fingerprint:
        def walk() -> Fingerprint:
            packed = task.code.packed if isinstance(task.code, Function) else task.code
            found = Walk(self.classes).result((task.family, packed))
            captured = (m._replace(how="captured") if m.how == "path" else m for m in found.files)
            return found._replace(files=frozenset(captured))

        return self._cached((task.family, task.key), walk)

    def of(self, batch: Batch, known: Known | None) -> Digests:
        """Without `known`, the values of producers are left out."""
        code = self.code(batch.task)
        keywords = () if batch.task.family == "kernel" else batch.keywords
        keys = Digests.blank(len(batch))
        keys.words += _tag(code.digest, keywords)
        keys.shared = code.files
        reseeded = np.full(len(batch), code.seeded)
        for column in batch.columns:
            keys.fold(EVERY_ROW, self._column(column, len(batch), known))
            if keys.seeded:
                reseeded |= [self._reseeds(item) for item in column.items(len(batch))]
                keys.seeded = False
        if len(rows := np.flatnonzero(reseeded)):
            keys.fold(rows, _numbers("call", batch.ids[rows]))
        return keys

    def _reseeds(self, item: Any) -> bool:
        return type(item) is Packed and item.reseed and self.fingerprint(item).seeded

    def _column(self, column: Column, count: int, known: Known | None) -> Digests:
        if column.refs is None:
            return self._literals(column.values, known)
        if not len(rows := np.flatnonzero(column.refs < 0)):
            return self._linked(column.refs, known)
        digests = Digests.blank(count)
        digests.put(rows, self._literals(column[rows].values, known))
        if len(rows := np.flatnonzero(column.refs >= 0)):
            digests.put(rows, self._linked(column.refs[rows], known))
        return digests

    def _literals(self, values: Any, known: Known | None) -> Digests:
        if isinstance(values, Constant):
            return self._items([values.value], known).for_all()
        if isinstance(values, range):
            if max(abs(values.start), abs(values.stop), abs(values.step)) < 2**62:
                return _numbers("int", values.start + values.step * np.arange(len(values)))
            return self._items(list(values), known)
        if isinstance(values, np.ndarray):
            return self._arrays(_as_arrays(values))
        return self._arrays(values) if isinstance(values, Arrays) else self._items(values, known)

    def _linked(self, refs: Ints, known: Known | None) -> Digests:
        if known is None:
            return Digests.blank(len(refs))
        if len(refs) > 1 and not (refs[1:] > refs[:-1]).all():
            unique, positions = np.unique(refs, return_inverse=True)
            found = self._linked(unique, known)
            return found.for_all() if len(unique) == 1 else found[positions]
        digests, positions = Digests.blank(len(refs)), np.arange(len(refs))
        for output, some in groups(refs & OUTPUT_MASK):
            for rows, values in values_of(known, refs[some] >> OUTPUT_BITS):
                digests.put(positions[some][rows], self._values(values.select(output)))
        return digests

    def _values(self, values: Values) -> Digests:
        if isinstance(values, Objects):
            return self._items(values.items, None)
        if len(values.arrays) == 1:
            return self._arrays(values.arrays[0])
        digests = Digests.blank(len(values.arrays[0]) if values.arrays else 1)
        digests.words += _tag(values.names)
        for arrays in values.arrays:
            digests.fold(EVERY_ROW, self._arrays(arrays))
        return digests

    def _items(self, items: Sequence[Any], known: Known | None) -> Digests:
        """Atoms, packed objects and snapshots."""
        kinds = list(set(map(type, items)))
        if len(kinds) > 1:
            digests = Digests.blank(len(items))
            for _, rows in groups(ints(list(map(kinds.index, map(type, items))))):
                digests.put(rows, self._items(take(items, rows), known))
            return digests
        (kind,) = kinds
        if kind is Packed:
            return self._objects(items, known)
        if kind is tuple:
            return self._snapshots(items)
        if kind is int:
            return _integers(items)
        if kind is float or kind is bool:
            return _numbers(kind.__name__, np.array(items, np.float64))
        if issubclass(kind, np.generic | np.ndarray):
            return self._arrays(_as_arrays(np.array(items)))
        digests = _atoms(items)
        if kind is str:
            digests.files = text_mentions(items)
        return digests

    def fingerprint(self, packed: Packed) -> Fingerprint:
        """Of the pickle alone, without what is attached to it."""
        if found := small_array_fingerprint(packed):
            return found
        walk = Walk(self.classes, self._apart)
        return self._cached(packed.digest, lambda: walk.result(packed._replace(attached=())))

    def _objects(self, items: Sequence[Packed], known: Known | None) -> Digests:
        found = [self.fingerprint(item) for item in items]
        files = {row: each.files for row, each in enumerate(found) if each.files}
        seeded = any(each.seeded for each in found)
        digests = Digests(_words(each.digest for each in found).copy(), files, seeded=seeded)
        if attached := [each for item in items for each in item.attached]:
            refs = ints([each.ref if type(each) is Link else -1 for each in attached])
            inline = [each.packed if type(each) is Inline else None for each in attached]
            inner = self._column(Column(inline, refs), len(refs), known)
            digests.fold(EVERY_ROW, _summed(inner, ints([len(item.attached) for item in items])))
            bare = np.flatnonzero([not item.attached for item in items])
            digests.words[bare] = _words(found[row].digest for row in bare.tolist())
        return digests

    def _snapshots(self, items: Sequence[Snapshot]) -> Digests:
        """An array that many calls share is hashed once."""
        addresses = ints(list(map(id, items)))
        _, firsts, positions = np.unique(addresses, return_index=True, return_inverse=True)
        unique: list[Snapshot] = take(items, firsts)
        shapes, contents = zip(*unique, strict=True)
        words = np.empty((len(unique), 2), np.uint64)
        for size, rows in _by_size(ints(list(map(len, contents)))):
            data = take(contents, rows)
            if size > _SHORT_BYTES:
                words[rows] = _words(map(self._bytes, data))
            else:
                words[rows] = _short_rows(np.frombuffer(b"".join(data), np.uint8), len(data))
        return Digests(words + _words(map(_digest_of, shapes)))[positions]

    def _arrays(self, arrays: Arrays) -> Digests:
        count = len(arrays)
        typed = () if type(arrays) is Snapshots else (dtype_name(arrays.dtype),)
        tags = _words(_digest_of(*typed, tuple(map(int, shape))) for shape in arrays.shapes)
        if arrays.kinds is None and arrays.nbytes <= count * _SHORT_BYTES:
            return Digests(_short_rows(host_bytes(arrays.data), count) + tags)
        words, bounds = np.empty((count, 2), np.uint64), offsets(arrays.sizes)
        for size, rows in _by_size(arrays.sizes):
            if size > _SHORT_BYTES:
                words[rows] = self._long_rows(arrays.data, bounds[:-1][rows], bounds[1:][rows])
            else:
                alike = arrays[rows]
                words[rows] = _short_rows(host_bytes(alike.data), len(alike))
        return Digests(words + (tags if arrays.kinds is None else tags[arrays.kinds]))

    def _long_rows(self, data: Any, starts: Ints, stops: Ints) -> Array:
        plain = host_bytes(data).data
        return _words(
            self._bytes((data if stop - start >= BLOB_BYTES else plain)[start:stop])
            for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)
        )

    def _bytes(self, data: Any) -> bytes:
        if isinstance(data, Blob):
            return self._cached((data.key,), lambda: xxhash.xxh3_128_digest(data.view.data))
        return xxhash.xxh3_128_digest(data)


def values_of(known: Known, calls: Ints) -> Iterator[tuple[Rows, Values]]:
    """Some of the calls, and their values row by row."""
    for rows, values, slots in known.pieces(calls):
        yield rows, values[as_slice(slots)]


def text_mentions(items: Sequence[Any], bare: bool = True) -> dict[int, frozenset[Mention]]:
    names = bare_file_names(items) if bare else ()
    return {
        row: frozenset([Mention(item, "text")])
        for row, item in enumerate(items)
        if type(item) is str and (item in names or may_name_file(item))
    }


def _as_arrays(stack: Array) -> Arrays:
    return Arrays(stack.dtype, raw_bytes(stack), len(stack), [stack.shape[1:]])


def _by_size(sizes: Ints) -> Iterator[tuple[int, Rows]]:
    """The rows of each short size, then all the long ones."""
    return groups(np.minimum(sizes, _SHORT_BYTES + 1))


def _atoms(items: Iterable[Any]) -> Digests:
    return Digests(_words([xxhash.xxh3_128_digest(marshal.dumps(item, 2)) for item in items]))


def _integers(items: Sequence[int]) -> Digests:
    try:
        return _numbers("int", ints(items))
    except OverflowError:
        digests = Digests(_atoms(items).words.copy())
        rows = np.flatnonzero([-(2**63) <= item < 2**63 for item in items])
        digests.put(rows, _numbers("int", ints(take(items, rows))))
        return digests


def _short_rows(data: Array, count: int) -> Array:
    """Two words for each of `count` equal parts of these bytes."""
    each = len(data) // count
    padded = np.zeros((count, -(-each // 8) * 8), np.uint8)
    padded[:, :each] = data.reshape(count, each)
    words = padded.view("<u8").T[:, :, np.newaxis]
    return mix(words + _SALTS[: len(words)]).sum(axis=0, dtype=np.uint64)


def _summed(digests: Digests, counts: Ints) -> Digests:
    """One digest for each run of `counts` rows."""
    owners = np.repeat(np.arange(len(counts)), counts)
    places = np.arange(len(owners)) - offsets(counts)[owners]
    sums = Digests.blank(len(counts))
    np.add.at(sums.words, owners, mix(digests.words + _numbers("place", places).words))
    files: dict[int, set[Mention]] = collections.defaultdict(set)
    for row, mentions in digests.files.items():
        files[owners.item(row)] |= mentions
    by_owner = {owner: frozenset(mentions) for owner, mentions in files.items()}
    return replace(digests, words=sums.words, files=by_owner)
