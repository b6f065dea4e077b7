"""Python objects frozen as bytes, with their large buffers and their futures kept to one side."""

from __future__ import annotations

import contextlib
import io
import pickle
import threading
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import xxhash

from mtc.model import classes
from mtc.model.arrays import has_padding, on_device
from mtc.model.atoms import ATOMS
from mtc.model.blobs import BLOB_BYTES, Blob
from mtc.model.captured import Captured, goes_by_value
from mtc.model.copying import same_bytes
from mtc.model.generators import Travelled, is_generator, travels
from mtc.model.pickler import Pickler

_MOST_CLASSES_APART = 4  # In one value. More come in too many combinations to remember.


class Link:
    """Stands for the value of a future, by its reference."""

    __slots__ = ("ref",)

    def __init__(self, ref: int) -> None:
        self.ref = ref

    def __reduce__(self) -> tuple[Any, ...]:
        return Link, (self.ref,)


class Inline(NamedTuple):
    """Stands for a packed value that is already known."""

    packed: Any


class Packed(NamedTuple):
    """A pickle. `attached` holds what it refers to by number: links, or objects kept alive."""

    data: bytes | Blob
    buffers: tuple[Blob, ...] = ()
    attached: tuple[Any, ...] = ()
    reseed: bool = False  # Its random generators serve many calls, and each needs its own draws.
    is_array: bool = False
    classes: bytes = b""  # The script's classes, if `data` has only their numbers. Many share it.

    @property
    def nbytes(self) -> int:
        attached = sum(map(_attached_bytes, self.attached)) if self.attached else 0
        return len(self.data) + sum(map(len, self.buffers)) + attached

    @property
    def digest(self) -> str:
        """Equal only for equal contents. Blobs count by their keys, so this is quick."""
        data = self.data if isinstance(self.data, bytes) else self.data.key.encode()
        keys = "".join(blob.key for blob in self.buffers).encode()
        return xxhash.xxh3_128_hexdigest(data + keys + self.classes)

    @property
    def refs(self) -> list[int]:
        return [item.ref for item in self.attached if type(item) is Link]


def _attached_bytes(item: Any) -> int:
    """In a flow's arguments any object may be attached, such as a class with an `nbytes`."""
    inner = item.packed if type(item) is Inline else item
    return inner.nbytes if type(inner) is Packed or on_device(inner) else 0


class _Unpacking(threading.local):
    attached: Any = ()
    classes: classes.Classes = ()
    generators: list[Any] | None = None


_unpacking = _Unpacking()


def _attached(number: int) -> Any:
    return _unpacking.attached[number]


def _class(number: int, name: str) -> type:
    """The name is for checksums, which leave out the classes' own pickle."""
    return _unpacking.classes[number]


def _generator(data: bytes, first_run: int) -> Any:
    generator = pickle.loads(data)
    if _unpacking.generators is not None:
        _unpacking.generators.append(Travelled(generator, first_run))
    return generator


_BY_NAME = frozenset(map(id, (_attached, _class, _generator)))


class _Entangled(Exception):
    """A value must be pickled together with its classes."""


class _Packer(Pickler):
    def __init__(
        self, attach: Callable[[Any], Any] | None, earlier: Any, shared: bool, apart: bool
    ) -> None:
        """With `apart`, classes that go by value are numbered and pickled apart, if they can be."""
        self.classes: list[type] = []  # Those that it met.
        self.apart = apart
        self.file = io.BytesIO()
        self.buffers: list[Blob] = []
        self.attached: list[Any] = []
        self.reseed = False
        self._shared = shared
        self._attach = attach
        earlier_blobs = earlier.buffers if type(earlier) is Packed else ()
        blobs = self.buffers

        # A closure, as a bound method would keep the blobs in a reference cycle.
        def stays_inline(buffer: pickle.PickleBuffer) -> bool:
            raw = buffer.raw()
            if len(raw) < BLOB_BYTES:
                return True
            known = earlier_blobs[len(blobs) : len(blobs) + 1]
            same = known and same_bytes(known[0].view, np.frombuffer(raw, np.uint8))
            blobs.append(known[0] if same else Blob.of(raw))
            return False

        super().__init__(self.file, 5, buffer_callback=stays_inline)

    def reducer_override(self, value: Any) -> Any:
        if id(value) in _BY_NAME:
            return NotImplemented
        if self._attach and (item := self._attach(value)) is not None:
            self.attached.append(item)
            return _attached, (len(self.attached) - 1,)
        if is_generator(value):
            self._give_up_apart()  # Now, or a second try would count as its second journey.
            first_run, again = travels.note(value)
            self.reseed |= again or self._shared
            return _generator, (cloudpickle.dumps(value), first_run)
        if isinstance(value, FunctionType) and goes_by_value(value):
            self._give_up_apart()  # It may share globals with the methods of a class.
        elif isinstance(value, type) and goes_by_value(value):
            return self._reduce_class(value)
        return super().reducer_override(value)

    def _reduce_class(self, kind: type) -> Any:
        # A look at the first spares most values that can't keep theirs apart a second try.
        if self.apart and not self.classes and _pickled_apart((kind,)) is None:
            self._give_up_apart()
        if len(self.classes) == _MOST_CLASSES_APART:
            self._give_up_apart()
        self.classes.append(kind)
        if self.apart:
            return _class, (len(self.classes) - 1, kind.__name__)
        return super().reducer_override(kind)

    def _give_up_apart(self) -> None:
        """If it has numbered a class already, the value must be pickled anew."""
        if self.apart and self.classes:
            raise _Entangled
        self.apart = False


def _is_plain(value: Any) -> bool:
    """Whether the standard pickler will do. It starts several times faster."""
    kind = type(value)
    if kind is tuple or kind is list:
        return len(value) < 1000 and ATOMS.issuperset(map(type, value))
    if kind is dict:
        return len(value) < 1000 and ATOMS.issuperset(map(type, (*value, *value.values())))
    small = kind is np.ndarray and value.nbytes < BLOB_BYTES // 2
    return (
        small and value.flags.writeable and not (value.dtype.hasobject or has_padding(value.dtype))
    )


_pickled: classes.UntilRebound[bytes] = classes.UntilRebound()


def _pickled_apart(kinds: classes.Classes) -> bytes | None:
    """None if they use an object that can change in place, since an instance may share it."""
    if pickled := _pickled.get(kinds):
        return pickled
    if not Captured(kinds).only_rebinds:
        return None
    packer = _Packer(None, None, shared=True, apart=False)
    try:
        packer.dump(kinds)
    except Exception:  # Together with the value it may do, or else give its error.
        return None
    pickled = packer.file.getvalue()
    is_small = len(pickled) < BLOB_BYTES and not packer.buffers and not packer.reseed
    return pickled if is_small and _pickled.keep(kinds, pickled, packer.classes) else None


def _dump(
    value: Any, attach: Callable[[Any], Any] | None, earlier: Any, shared: bool
) -> tuple[_Packer, bytes]:
    """Also gives the pickle of the value's classes, if they could be kept apart."""
    with contextlib.suppress(_Entangled):
        (packer := _Packer(attach, earlier, shared, apart=True)).dump(value)
        if not (packer.apart and packer.classes):
            return packer, b""
        if its_classes := _pickled_apart(tuple(packer.classes)):
            return packer, its_classes
    (packer := _Packer(attach, earlier, shared, apart=False)).dump(value)
    return packer, b""


def pack(
    value: Any,
    attach: Callable[[Any], Any] | None = None,
    earlier: Any = None,
    shared: bool = False,
) -> Any:
    """Freeze a value. Atoms stay as they are.

    `attach` returns what to keep in place of an object, or None to pickle it; it may be asked
    twice. What is unchanged since the `earlier` packing is stored once. `shared` says that many
    calls get this value.
    """
    if type(value) in ATOMS:
        return value
    if _is_plain(value) and len(plain := pickle.dumps(value, 5)) < BLOB_BYTES:
        packed = Packed(plain, is_array=type(value) is np.ndarray)
        return earlier if packed == earlier else packed
    packer, its_classes = _dump(value, attach, earlier, shared)
    pickled = packer.file.getvalue()
    data: bytes | Blob = pickled
    if len(data) >= BLOB_BYTES:
        raw = np.frombuffer(pickled, np.uint8)
        known = earlier.data if type(earlier) is Packed else None
        data = known if isinstance(known, Blob) and same_bytes(known.view, raw) else Blob.of(raw)
    packed = Packed(
        data,
        tuple(packer.buffers),
        tuple(packer.attached),
        packer.reseed,
        type(value) is np.ndarray,
        its_classes,
    )
    return earlier if not packed.attached and packed == earlier else packed


def _attachment(item: Any, resolve: Callable[[int], Any] | None) -> Any:
    if type(item) is Link and resolve:
        return resolve(item.ref)
    return unpack(item.packed) if type(item) is Inline else item


def unpack(
    value: Any,
    resolve: Callable[[int], Any] | None = None,
    generators: list[Any] | None = None,
    states: classes.ClassStates | None = None,
) -> Any:
    """A fresh copy of a packed value, with `resolve(ref)` in place of each link.

    Random generators in it that need reseeding are added to `generators`, and the states of its
    classes to `states`.
    """
    if type(value) is not Packed:
        return value
    attached = [_attachment(item, resolve) for item in value.attached]
    outer = _unpacking.attached, _unpacking.generators, _unpacking.classes
    if value.classes:
        _unpacking.classes = classes.unpickled(value.classes, states)
    _unpacking.attached, _unpacking.generators = attached, generators if value.reseed else None
    data, buffers = value.data, [blob.private() for blob in value.buffers]
    try:
        if isinstance(data, bytes) and classes.SETTER_MARK not in data:
            return pickle.loads(data, buffers=buffers)
        file = io.BytesIO(data if isinstance(data, bytes) else data.view.data)
        unpickler = classes.Unpickler(file, buffers=buffers)
        unpickler.states = states
        return unpickler.load()
    finally:
        _unpacking.attached, _unpacking.generators, _unpacking.classes = outer
