"""Digests of Python values and code that are the same in every process."""

from __future__ import annotations

import copyreg
import enum
import functools
import io
import marshal
import os
import pickle
import re
import sys
import types
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import xxhash
from cloudpickle import cloudpickle

from mtc.engine.journal import bytecode, members, sources
from mtc.engine.journal.files import Mention, likely_file_names, may_name_file
from mtc.engine.notices import say
from mtc.language.base import TaskBase
from mtc.language.function_arguments import Fixed
from mtc.model import enums, packing
from mtc.model.arrays import host_bytes, raw_bytes
from mtc.model.blobs import Blob
from mtc.model.captured import global_names
from mtc.model.classes import Classes, skeleton
from mtc.model.generators import is_generator
from mtc.model.kernel import Kernel
from mtc.model.packing import Packed
from mtc.node.context import built_once

_NUMBERS = frozenset({int, float, complex, bool, type(None)})
_SIMPLE = _NUMBERS | {str, bytes}
_MOST_DEPTH = 400  # Short of Python's own limit, at which any finaliser that ran would fail.
# A pickled array ends with its dtype, in which "U12" stands for text.
_TEXT_DTYPE, _DTYPE_BYTES = re.compile(rb"\x8c.U\d+\x94", re.DOTALL), 4096
_MARSHAL = 2  # The last version whose output doesn't depend on which objects are shared.
_LOOK_UPS = frozenset({"globals", "eval", "exec", "__subclasses__"})  # Find code by computed names.
# What the kinds of task keep their code and their fixed arguments in.
_TASK_PARTS = ("definition", "_function", "py_func", "_settings", "_fixed", "_bound")


class Fingerprint(NamedTuple):
    digest: bytes
    files: frozenset[Mention]  # The paths in it, and text that may be a path.
    seeded: bool  # It holds a random generator whose draws can be repeated.


Apart: TypeAlias = dict[bytes, dict[type, Fingerprint]]  # By `Packed.classes`.


def fingerprint(value: Any) -> bytes:
    """Sixteen bytes that change with a value, or with a function or task and all that it uses."""
    return Walk({}).result(value).digest


def is_plain_array(packed: Packed) -> bool:
    """Whether it is an array without objects or text in it, which can name no file."""
    if not (packed.is_array and type(packed.data) is bytes and b"frombuffer" in packed.data[:64]):
        return False
    return not _TEXT_DTYPE.search(packed.data, len(packed.data) - _DTYPE_BYTES)


def small_array_fingerprint(packed: Packed) -> Fingerprint | None:
    """What a `Walk` would give, in a third of the time. None for any other value."""
    if packed.buffers or not is_plain_array(packed):
        return None
    try:
        array = pickle.loads(packed.data)  # type: ignore[arg-type]
    except Exception:  # Its dtype's metadata may hold anything.
        return None
    if array.flags.fnc:
        return None
    head = _array_head(dtype_name(array.dtype), array.shape)
    inner = _sealed(head + marshal.dumps(_hashed(raw_bytes(array)), _MARSHAL))
    outer = _sealed(marshal.dumps("packed", _MARSHAL) + marshal.dumps(inner, _MARSHAL))
    return Fingerprint(_hashed(outer), frozenset(), False)


@functools.lru_cache(4096)
def _array_head(dtype: bytes, shape: tuple[int, ...]) -> bytes:
    return b"".join(map(Walk({})._digest, ["array", True, dtype, shape]))


class Walk:
    """One pass over an object and all that it refers to.

    It adds each class that was pickled by value to `classes`: cloudpickle's name for the class in
    this process, and its digest. Walks that share `apart` go through the classes that were pickled
    apart from their instances only once.
    """

    def __init__(self, classes: dict[str, str], apart: Apart | None = None) -> None:
        self._classes = classes
        self._apart = {} if apart is None else apart
        self._files: set[Mention] = set()
        self._seeded = False
        self._in_code = 0
        self._depth = 0
        self._seen: dict[int, tuple[bytes, Any]] = {}

    def result(self, value: Any) -> Fingerprint:
        digest = _hashed(self._digest(value))
        return Fingerprint(digest, frozenset(self._files), self._seeded)

    def _digest(self, value: Any) -> bytes:
        kind = type(value)
        if kind in _SIMPLE:
            if kind is str and may_name_file(value):
                self._files.add(Mention(value, "text"))
            return marshal.dumps(value, _MARSHAL)
        if seen := self._seen.get(id(value)):
            return seen[0]
        if self._depth == _MOST_DEPTH:
            raise RecursionError
        self._seen[id(value)] = b"^%d;" % self._depth, value  # Stands for it inside itself.
        is_code = isinstance(value, types.FunctionType | type | types.ModuleType)
        self._depth += 1
        self._in_code += is_code
        try:
            digest = _sealed(b"".join([self._digest(part) for part in self._parts(value)]))
        finally:
            self._depth -= 1
            self._in_code -= is_code
        self._seen[id(value)] = digest, value
        return digest

    def _parts(self, value: Any) -> Iterable[Any]:
        """A word for its kind, then whatever makes it what it is."""
        kind = type(value)
        if texts := members.texts_in(value):
            self._files.update(Mention(text, "text") for text in likely_file_names(texts))
        if kind is list or kind is tuple:
            numbers = _NUMBERS.issuperset(map(type, value))
            items = [marshal.dumps(value, _MARSHAL), 0] if numbers else [1, *value]
            return [kind.__name__, *items]
        if kind is dict or kind is types.MappingProxyType:
            return ["dict", *value, *value.values()]  # Code can see the order, so it counts.
        if kind is Packed:
            return self._packed(value)
        if kind is np.ndarray or isinstance(value, np.generic):
            data = value.tolist() if value.dtype.hasobject else _hashed(raw_bytes(value))
            word = "transposed" if value.flags.fnc else "array"  # Code can see the order.
            return [word, kind is np.ndarray, dtype_name(value.dtype), value.shape, data]
        if isinstance(value, set | frozenset):
            digests = sorted(map(self._digest, value))
            return ["set", kind, getattr(value, "__dict__", None), *digests]
        if isinstance(value, PurePath):
            self._files.add(Mention(str(value), "captured" if self._in_code else "path"))
            return ["path", str(value)]
        if isinstance(value, Blob | pickle.PickleBuffer | bytearray):
            return ["buffer", _hashed(value.view if isinstance(value, Blob) else bytes(value))]
        if is_generator(value):
            if sources.is_unseeded(value):
                return ["unseeded", kind]
            self._seeded = True
        return self._code(value) or self._reduced(value)

    def _packed(self, packed: Packed) -> list[Any]:
        try:
            value = _load(packed, self._classes, self._kinds(packed.classes))
        except Exception:  # Only a worker can load it.
            return ["pickle", packed.data, packed.classes, *packed.buffers, *packed.attached]
        try:
            return ["packed", self._digest(value), *packed.attached]
        except Exception as error:  # Such as a structure nested hundreds deep.
            _cannot_follow(type(value).__name__, type(error).__name__)
            return ["unknown", os.urandom(16)]

    def _kinds(self, pickled: bytes) -> Classes:
        if not pickled:
            return ()
        if pickled not in self._apart:
            kinds = _load(Packed(pickled), self._classes, ())
            self._apart[pickled] = {kind: Walk(self._classes).result(kind) for kind in kinds}
        for kind, found in self._apart[pickled].items():
            self._seen[id(kind)] = b"#" + found.digest, kind
            self._files |= found.files
        return tuple(self._apart[pickled])

    def _code(self, value: Any) -> list[Any] | None:
        match value:
            case types.FunctionType():
                return self._function(value)
            case types.CodeType():
                return ["code", *bytecode.behaviour(value)]
            case type():
                return self._class(value)
            case types.ModuleType():
                return self._module(value)
            case types.MethodType():
                return ["method", value.__func__, value.__self__]
            case staticmethod() | classmethod():
                return [type(value), value.__func__]
            case property():
                return ["property", value.fget, value.fset, value.fdel]
            case enum.Enum():
                return ["member", type(value), value._value_, enums.own_attributes(value)]
            case Kernel():
                formulas = [(each.rule, each.reads, each.names) for each in value.formulas]
                shaped = [*value.allocated], [*value.required]
                return ["kernel", value.program.digest, value.roles, shaped, formulas]
            case TaskBase():
                return ["task", *map(vars(value).get, _TASK_PARTS)]
            case Fixed():
                return ["fixed", value.cell]
        wrapped = getattr(value, "__dict__", {}).get("__wrapped__")
        if wrapped is None:
            return None
        # A cache reduces to its name alone, and Numba's functions to an id that is new each time.
        is_numba = type(value).__module__.startswith("numba")
        settings = members.of_numba(value) if is_numba else self._reduced(value)
        return ["wrapper", type(value), wrapped, *settings]

    def _function(self, function: types.FunctionType) -> list[Any]:
        code, scope = function.__code__, function.__globals__
        cells = [cloudpickle._get_cell_contents(cell) for cell in function.__closure__ or ()]
        defaults = function.__defaults__, function.__kwdefaults__
        if not sources.is_own(code.co_filename):
            name = self._library(scope.get("__name__") or "", code.co_qualname)
            made = (cells, defaults) if "<locals>" in code.co_qualname else None
            return [*name, made, None if sources.is_mtc(code.co_filename) else code]
        used, whole = bytecode.names_used(code), bytecode.used_whole(code)
        names = sorted(global_names(code) & scope.keys() - {"__file__", "__doc__"})
        found = zip((*names, *code.co_freevars), (*map(scope.get, names), *cells), strict=True)
        values = [self._as_used(name, value, used, whole, ()) for name, value in found]
        if used & _LOOK_UPS and _is_imported(module := sys.modules.get(scope.get("__name__", ""))):
            values.append(module)
        imported = sorted(sources.imported_code(code, scope.get("__package__")).items())
        called = function.__name__.encode()
        return ["function", called, code, defaults, vars(function), names, values, imported]

    def _as_used(
        self, name: str, value: Any, used: set[str], whole: set[str], inside: tuple[Any, ...]
    ) -> Any:
        """Of the user's own modules, only the attributes that the code names count."""
        if not (isinstance(value, types.ModuleType) and sources.is_own_module(value)):
            return value
        if value in inside:
            return value.__name__
        names = sorted(used & vars(value).keys() - {"__file__"})
        if name in whole or not names or "__dict__" in used:
            return value
        inside = (*inside, value)
        return {each: self._as_used(each, vars(value)[each], used, whole, inside) for each in names}

    def _module(self, module: types.ModuleType) -> list[Any]:
        if not sources.is_own_module(module):
            return self._library(module.__name__, "")
        return ["module", *sorted(item for item in vars(module).items() if item[0][:2] != "__")]

    def _class(self, kind: type) -> list[Any]:
        if not _is_own_class(kind):
            return self._library(kind.__module__, kind.__qualname__)
        return ["class", kind.__name__, type(kind), kind.__bases__, *members.of_class(kind)]

    def _library(self, module_name: str, name: str) -> list[Any]:
        path = sources.file_of(sys.modules.get(module_name))
        if path and sources.is_own(path) and not path.endswith(".py"):  # Compiled by the user.
            self._files.add(Mention(path, "text"))
        return ["library", f"{module_name}:{name}:{sources.version_of(module_name)}".encode()]

    def _reduced(self, value: Any) -> list[Any]:
        kind = type(value)
        try:
            reducer: Any = copyreg.dispatch_table.get(kind)
            reduction = reducer(value) if reducer else value.__reduce_ex__(5)
        except Exception:  # A lock or an open file, say, in a module that workers import.
            return ["opaque", kind, *members.of_opaque(value)]
        if isinstance(reduction, str):
            return self._library(getattr(value, "__module__", None) or "", reduction)
        maker, arguments, state, items, pairs = (*reduction, None, None, None)[:5]
        return ["object", maker, arguments, state, list(items or ()), list(pairs or ())]


@functools.cache
def _cannot_follow(kind: str, error: str) -> None:
    say(f"mtc: the journal can't examine a {kind} ({error}), so its calls won't be restored.\n")


def renamings(stored: dict[str, str], seen: dict[str, str]) -> dict[str, str]:
    """For classes that an earlier run pickled by value, the names of the same ones in this run."""
    alive = cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID
    names = {digest: name for name, digest in reversed(seen.items()) if name in alive}
    return {old: names[digest] for old, digest in stored.items() if names.get(digest, old) != old}


def dtype_name(dtype: np.dtype[Any]) -> bytes:
    try:
        return (dtype.str if dtype.kind != "V" else ascii(dtype.descr)).encode()
    except ValueError:  # Its fields overlap, or are out of order.
        return ascii(dtype).encode()


def _hashed(data: Any) -> bytes:
    return xxhash.xxh3_128_digest(data)


def _sealed(digests: bytes) -> bytes:
    return b"#" + _hashed(digests)


def _is_imported(module: types.ModuleType | None) -> bool:
    """Of a script, workers have only what its code names."""
    is_module = module is not None and module.__name__ != "__main__"
    return is_module and cloudpickle._should_pickle_by_reference(module)


def _is_own_class(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return module is None or sources.is_own_module(module)


def _load(packed: Packed, classes: dict[str, str], kinds: Classes) -> Any:
    loader = _Loader(
        io.BytesIO(host_bytes(packed.data).data), buffers=[b.view for b in packed.buffers]
    )
    loader.kinds = kinds
    value = loader.load()
    for name, kind in loader.copies:
        if name not in classes:
            classes[name] = fingerprint(kind).hex()
    return value


class _Loader(pickle.Unpickler):
    """Unpickles for a look: it builds no `per_worker` object, and alters no existing class."""

    copies: tuple[tuple[str, type], ...] = ()
    kinds: Classes = ()

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if found is packing._attached:
            return lambda number: ("attached", number)
        if found is packing._class:
            return lambda number, _: self.kinds[number]
        if found is built_once:
            return lambda _, recipe: ("per_worker", recipe)
        return self._copy if found is skeleton else found

    def _copy(self, metaclass: type, name: str, bases: Any, body: Any, key: str) -> type:
        kind = skeleton(metaclass, name, bases, body, None)
        self.copies += ((key, kind),)
        return kind
