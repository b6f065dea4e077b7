"""Holds back the parts of a class's state that contain instances of that very class.

A method may use a global such as `ORIGIN = Point(0, 0)`. Unpickled along with the method, that
instance would be built and hashed by a class that has no methods yet.
"""

from __future__ import annotations

import enum
import gc
from collections.abc import Callable
from types import CellType, FunctionType, ModuleType
from typing import Any

from mtc.model.captured import global_names

# Through any of these, `__new__` may be given arguments.
_BUILDERS = ("__getnewargs__", "__getnewargs_ex__", "__reduce__", "__reduce_ex__")
_CODE = frozenset({type, FunctionType, ModuleType})
Reduction = tuple[Any, ...]  # Six items, with a state and its setter.


class Call:
    """Is called when it is unpickled."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._reduction = function, arguments

    def __reduce__(self) -> Reduction:
        return self._reduction


class _End:
    """A pickler comes to it once it has been through a class's state."""

    def __init__(self, cycles: Cycles, kind: type, last: list[Call]) -> None:
        self._cycles, self._kind, self._last = cycles, kind, last

    def __reduce__(self) -> Reduction:
        return tuple, (self._cycles.finish(self._kind, self._last),)


def _already_set(*_: Any) -> None:
    pass


class Cycles:
    """For one pickle."""

    def __init__(self) -> None:
        self.unfinished: set[type] = set()
        self._later: list[Call] = []
        self._harmless: dict[int, Any] = {}  # With the objects, so that no other takes an id.

    def finish(self, kind: type, last: list[Call]) -> list[Call]:
        self._later += last
        self.unfinished.discard(kind)
        if self.unfinished:
            return []
        due, self._later = self._later, []
        return due

    def of_class(self, kind: type, reduction: Reduction) -> Reduction:
        make, arguments, (members, rest), _, _, set_state = reduction
        self.unfinished.add(kind)
        self._harmless.clear()
        first = self._safe(members) if self._holds_instance(*members.values()) else dict(members)
        if "__new__" in first and self._new_must_wait(kind, len(first) < len(members)):
            del first["__new__"]
        whole = [Call(set_state, kind, (members, rest))] if len(first) < len(members) else []
        steps = Call(set_state, kind, (first, rest)), _End(self, kind, whole)
        return make, arguments, steps, None, None, _already_set

    def _new_must_wait(self, kind: type, members_wait: bool) -> bool:
        """A singleton's `__new__` looks for the very instance that is held back."""
        new = kind.__new__
        takes_more = any(vars(base).keys() & _BUILDERS for base in kind.__mro__[:-1])
        if takes_more or not isinstance(new, FunctionType):
            return False
        used = map(new.__globals__.get, global_names(new.__code__))
        return members_wait or self._holds_instance(*used, *(new.__closure__ or ()))

    def of_function(self, function: FunctionType, reduction: Reduction) -> Reduction:
        if not self.unfinished:
            return reduction
        make, arguments, (attributes, slots), _, _, set_state = reduction
        used = slots["__globals__"]
        cells = slots["__closure__"] or ()
        defaults = {name: slots[name] for name in ("__defaults__", "__kwdefaults__")}
        if not self._holds_instance(
            *attributes.values(), *used.values(), *cells, *defaults.values()
        ):
            return reduction
        self._later.append(Call(set_state, function, (attributes, slots)))
        first = slots | dict.fromkeys(defaults) | self._safe(defaults)
        first["__globals__"] = self._safe(used)
        first["__closure__"] = [CellType() if self._holds_instance(c) else c for c in cells]
        return make, arguments, (self._safe(attributes), first), None, None, set_state

    def _safe(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in values.items() if not self._holds_instance(value)}

    def _holds_instance(self, *values: Any) -> bool:
        """Functions and classes among them will hold back their own."""
        seen: dict[int, Any] = {}
        found = [*filter(gc.is_tracked, values)]  # The rest refer to no instance of such a class.
        while found:
            kind = type(item := found.pop())
            if kind in _CODE or id(item) in seen or id(item) in self._harmless:
                continue
            seen[id(item)] = item
            if issubclass(kind, enum.Enum):
                found.append(kind)
            elif issubclass(kind, enum.EnumType):  # Its members are made with it.
                found += [each._value_ for each in item._member_map_.values()]
            elif not self.unfinished.isdisjoint(kind.__mro__):
                return True
            elif not issubclass(kind, type):
                found += filter(gc.is_tracked, gc.get_referents(item))
        self._harmless |= seen
        return False
