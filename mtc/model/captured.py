"""What functions and classes refer to: their globals, closure variables and members."""

from __future__ import annotations

import abc
import builtins
import collections
import dis
import enum
import functools
import inspect
import os
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from cloudpickle import cloudpickle

from mtc.model.atoms import ATOMS
from mtc.model.enums import own_attributes
from mtc.model.generators import generator_in

_UNSET = object()
_HEAP_TYPE = 1 << 9
_FIXED = (
    types.ModuleType,
    np.ufunc,
    types.MemberDescriptorType,
    types.GetSetDescriptorType,
    types.DynamicClassAttribute,
    type(collections.namedtuple("Any", "field").field),  # type: ignore[attr-defined]
)
# What these make for a class is their own bookkeeping.
_CLASS_MAKERS = ("dataclasses", "reprlib", "typing")
_BOOKKEEPING = frozenset(
    {"__annotations__", "__annotations_cache__", "__annotate_func__", "__classdictcell__"}
    | {"__dataclass_fields__", "__slots__", "__slotnames__", "_field_defaults", "_abc_impl"}
    | {"_member_map_", "_member_names_", "_value2member_map_", "_hashable_values_"}
    | {"_unhashable_values_", "_unhashable_values_map_"}
)


@functools.lru_cache(4096)
def global_names(code: types.CodeType) -> frozenset[str]:
    loads = ("LOAD_GLOBAL", "LOAD_NAME")
    names = {each.argval for each in dis.get_instructions(code) if each.opname in loads}
    nested = (const for const in code.co_consts if isinstance(const, types.CodeType))
    return frozenset(names.union(*map(global_names, nested)))


def goes_by_value(code: type | types.FunctionType) -> bool:
    """Whether workers can't import it, as with a script's own classes and functions."""
    built_in = isinstance(code, type) and not code.__flags__ & _HEAP_TYPE
    return not built_in and not cloudpickle._should_pickle_by_reference(code)


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _UNSET


class Captured:
    """The names that some code uses, and the objects behind them that can change."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.mutable: list[Any] = []
        self._names: list[tuple[Mapping[str, Any], str, Any]] = []
        self._cells: list[tuple[types.CellType, Any]] = []
        self._sizes: list[tuple[Mapping[str, Any], int]] = []  # Classes may gain members.
        self._facts: list[Callable[[], bool]] = []  # Whatever else must stay true.
        self._has_opaque = False
        self._seen: dict[int, Any] = {}  # With the objects, so that no other takes an id.
        for root in roots:
            self._visit(root, getattr(root, "__globals__", None))

    def _visit(self, value: Any, home: dict[str, Any] | None) -> None:
        if id(value) in self._seen or type(value) in ATOMS or value is _UNSET:
            return
        self._seen[id(value)] = value
        if isinstance(value, types.FunctionType):
            self._visit_function(value, home)
        elif isinstance(value, type):
            self._visit_class(value, home)
        elif (parts := _fixed_parts(value)) is not None:
            for part in parts:
                self._visit(part, home)
        elif _is_opaque(value):
            self._has_opaque = True
        else:
            self.mutable.append(value)
            self._visit(type(value), home)

    def _visit_class(self, kind: type, home: dict[str, Any] | None) -> None:
        if not goes_by_value(kind):
            return
        self._visit_members(vars(kind), home)
        if isinstance(kind, abc.ABCMeta):  # The token changes when any class is registered.
            token = abc.get_cache_token()
            self._facts.append(lambda: abc.get_cache_token() == token)
        for part in (type(kind), *kind.__bases__):
            self._visit(part, home)
        for member in kind.__members__.values() if issubclass(kind, enum.Enum) else ():
            self._visit(member, home)
            self._sizes.append((vars(member), len(vars(member))))
            for name, value in own_attributes(member).items():
                self._names.append((vars(member), name, value))
                self._visit(value, home)

    def _visit_members(self, members: Mapping[str, Any], home: dict[str, Any] | None) -> None:
        self._sizes.append((members, len(members)))
        for name, member in list(members.items()):
            self._names.append((members, name, member))
            if name in _BOOKKEEPING:
                continue
            is_data = not callable(member) and type(member) not in ATOMS
            if name.startswith("__") and is_data and _fixed_parts(member) is None:
                self._has_opaque = (
                    True  # Such as pydantic's tables: too large for a look each time.
                )
            else:
                self._visit(member, home)

    def _visit_function(self, function: types.FunctionType, home: dict[str, Any] | None) -> None:
        scope = function.__globals__
        if os.path.basename(function.__code__.co_filename).removesuffix(".py") in _CLASS_MAKERS:
            self._visit(getattr(function, "__wrapped__", None), home)
            return
        if scope is not home and not goes_by_value(function):
            return  # A library's: workers import it.
        for name in sorted(global_names(function.__code__)):
            value = scope.get(name, _UNSET)
            if value is not _UNSET or not hasattr(builtins, name):
                self._names.append((scope, name, value))
                self._visit(value, home)
        for members in filter(None, (vars(function), function.__kwdefaults__)):
            self._visit_members(members, home)
        if defaults := function.__defaults__:
            self._facts.append(lambda: function.__defaults__ is defaults)
            self._visit(defaults, home)
        for cell in function.__closure__ or ():
            self._cells.append((cell, _contents(cell)))
            self._visit(_contents(cell), home)

    def __bool__(self) -> bool:
        return bool(self._names or self._cells or self.mutable)

    @property
    def only_rebinds(self) -> bool:
        """Whether `rebound` tells of every change."""
        return not self.mutable and not self._has_opaque

    def rebound(self) -> bool:
        # Plain loops, since generators would double a call's cost.
        for scope, name, value in self._names:
            if scope.get(name, _UNSET) is not value:
                return True
        for members, size in self._sizes:
            if len(members) != size:
                return True
        for holds in self._facts:
            if not holds():
                return True
        for cell, old in self._cells:  # noqa: SIM110
            if _contents(cell) is not old:
                return True
        return False


def _fixed_parts(value: Any) -> Iterable[Any] | None:
    """What an object holds, if it holds the same for ever."""
    if isinstance(value, _FIXED) or type(value).__module__ in _CLASS_MAKERS:
        return ()
    if type(value) in (tuple, frozenset):
        return () if ATOMS.issuperset(map(type, value)) else value
    if isinstance(value, types.BuiltinFunctionType):  # Such as `table.get`.
        return (value.__self__,)
    if isinstance(value, functools.partial):
        return value.func, *value.args, *value.keywords.values()
    if isinstance(value, functools.cached_property):
        return (value.func,)
    if isinstance(value, types.MethodType | staticmethod | classmethod):
        return value.__func__, getattr(value, "__self__", None)
    if isinstance(value, property):
        return value.fget, value.fset
    if isinstance(value, enum.Enum):
        return type(value), value.value
    return (value.__wrapped__,) if hasattr(type(value), "cache_info") else None


def _is_opaque(value: Any) -> bool:
    """Generators are reseeded, tasks and decorated functions don't change."""
    wrapped = inspect.getattr_static(value, "__wrapped__", None)  # Some objects answer to any name.
    return wrapped is not None or generator_in(value) is not None
