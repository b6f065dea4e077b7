"""The members of an enum that travels by value.

cloudpickle makes them from their values alone, before the class has its `__new__` and `__init__`.
That loses their attributes and aliases, so here they are copied instead.
"""

from __future__ import annotations

import collections
import copyreg
import enum
from typing import Any

Attributes = dict[str, dict[str, Any]]  # By the member's name.
_LOOKED_UP_BY = "_values_"  # A member may answer to several.
_KEPT_BY_ENUM = frozenset({"_value_", "_name_", "_sort_order_", "_inverted_", "__objclass__"})


def is_named_member(value: Any) -> bool:
    """A combination of flags may have no name of its own."""
    return isinstance(value, enum.Enum) and type(value)._member_map_.get(value._name_) is value


def member(kind: type[enum.Enum], name: str) -> Any:
    return kind._member_map_[name]


def namespace(kind: type[enum.Enum]) -> dict[str, Any]:
    """A class body that makes bare copies of the members."""
    members = {name: [each._value_, _data(each)] for name, each in kind.__members__.items()}
    return {"__new__": _new_member, "__init__": _stay_bare, **members} if members else {}


def attributes(kind: type[enum.Enum]) -> Attributes:
    found = {
        name: {"_value_": each._value_, _LOOKED_UP_BY: [], **own_attributes(each)}
        for name, each in kind._member_map_.items()
        if name == each._name_
    }
    for value, each in kind._value2member_map_.items():
        if is_named_member(each):
            found[each._name_][_LOOKED_UP_BY].append(value)
    return found


def own_attributes(of: enum.Enum) -> dict[str, Any]:
    return {name: each for name, each in vars(of).items() if name not in _KEPT_BY_ENUM}


def set_attributes(kind: type[enum.Enum], wanted: Attributes) -> None:
    by_value = kind._value2member_map_
    for value in [value for value, each in by_value.items() if is_named_member(each)]:
        del by_value[value]
    for name, new in wanted.items():
        fields = vars(each := member(kind, name))
        for old in own_attributes(each):
            del fields[old]
        fields.update(new)
        by_value.update(dict.fromkeys(fields.pop(_LOOKED_UP_BY), each))


def _data(of: enum.Enum) -> tuple[Any, ...]:
    """The arguments for its mixed-in type, such as `int`. They may differ from its value."""
    reduction: Any = object.__reduce_ex__(of, 2)
    make, arguments = reduction[:2]
    if make is copyreg.__newobj__:  # type: ignore[attr-defined]
        return tuple(arguments[1:])
    return tuple(arguments) if make is type(of) else (of._value_,)


def _new_member(kind: Any, recipe: Any) -> Any:
    mixed_in = kind._member_type_
    value, data = recipe[0] if mixed_in is tuple else recipe  # Enum wraps a tuple's arguments.
    made = mixed_in.__new__(kind, *data)
    if isinstance(made, dict | set | list | collections.deque):
        (mixed_in.update if isinstance(made, dict | set) else mixed_in.extend)(made, value)
    made._value_ = value
    return made


def _stay_bare(*_: Any) -> None:
    pass
