"""The members of an enum that travels by value.

cloudpickle makes them from their values alone, before the class has its `__new__` and `__init__`.
That loses their attributes and aliases, so here they are copied instead.
"""

from __future__ import annotations

import contextlib
import copyreg
import enum
from typing import Any

Attributes = dict[str, dict[str, Any]]  # By the member's name.
_KEPT_BY_ENUM = frozenset({"_value_", "_name_", "_sort_order_", "_inverted_", "__objclass__"})


def is_named_member(value: Any) -> bool:
    """A combination of flags may have no name of its own."""
    return isinstance(value, enum.Enum) and value._name_ in type(value).__members__


def namespace(kind: type[enum.Enum]) -> dict[str, Any]:
    """A class body that makes bare copies of the members."""
    members = {name: [each._value_, _data(each)] for name, each in kind.__members__.items()}
    return {"__new__": _new_member, "__init__": _stay_bare, **members} if members else {}


def attributes(kind: type[enum.Enum]) -> Attributes:
    return {
        name: {"_value_": member._value_, **own_attributes(member)}
        for name, member in kind.__members__.items()
    }


def own_attributes(member: enum.Enum) -> dict[str, Any]:
    return {name: each for name, each in vars(member).items() if name not in _KEPT_BY_ENUM}


def set_attributes(kind: type[enum.Enum], wanted: Attributes) -> None:
    by_value = kind._value2member_map_
    for name, new in wanted.items():
        member = kind[name]
        with contextlib.suppress(TypeError, KeyError):  # Only hashable values are listed.
            by_value[new["_value_"]] = by_value.pop(member._value_)
        for old in own_attributes(member):
            del vars(member)[old]
        vars(member).update(new)


def _data(member: enum.Enum) -> tuple[Any, ...]:
    """The arguments for its mixed-in type, such as `int`. They may differ from its value."""
    reduction: Any = object.__reduce_ex__(member, 2)
    make, arguments = reduction[:2]
    if make is copyreg.__newobj__:  # type: ignore[attr-defined]
        return tuple(arguments[1:])
    return tuple(arguments) if make is type(member) else (member._value_,)


def _new_member(kind: Any, recipe: Any) -> Any:
    mixed_in = kind._member_type_
    value, data = recipe[0] if mixed_in is tuple else recipe  # Enum wraps a tuple's arguments.
    member = mixed_in.__new__(kind, *data)
    if mixed_in in (dict, list, set):
        mixed_in.__init__(member, value)
    member._value_ = value
    return member


def _stay_bare(*_: Any) -> None:
    pass
