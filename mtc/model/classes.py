"""Classes that travel by value, as those of a script do.

cloudpickle keeps one class object for all copies, and each copy that arrives overwrites it. A class
takes many times longer to pickle than one of its instances, so it is pickled apart from them, and
only when it has changed.
"""

from __future__ import annotations

import abc
import contextlib
import enum
import functools
import io
import itertools
import numbers
import pickle
import threading
import types
import typing
import weakref
from collections.abc import (
    Callable,
    Hashable,
    Iterable,
    Iterator,
    Mapping,
    MutableMapping,
    MutableSequence,
    MutableSet,
    Sequence,
    Set,
)
from typing import Any, Generic, TypeVar

from cloudpickle import cloudpickle

from mtc.model import enums
from mtc.model.captured import Captured, goes_by_value

SETTER_MARK = b"_fill_skeleton"  # In every pickle that holds such a class.
_MOST_REMEMBERED = 128
_DEFINING = threading.RLock()
_ABSTRACT: list[Any] = [
    *(getattr(numbers, name) for name in numbers.__all__),
    *(Sequence, MutableSequence, Mapping, MutableMapping, Set, MutableSet),
]

Classes = tuple[type, ...]
Made = TypeVar("Made")

_own: weakref.WeakSet[type] = weakref.WeakSet()
# Each with the members that the last copy gave it.
_rebuilt: weakref.WeakKeyDictionary[type, set[str]] = weakref.WeakKeyDictionary()


def leaving(kind: type, reduction: tuple[Any, ...]) -> tuple[Any, ...]:
    """Mends cloudpickle's reduction of a class."""
    if kind not in _rebuilt:  # Then no copy that comes back may overwrite it.
        _own.add(kind)
    _, arguments, (members, _), *_ = reduction
    members.pop("__slotnames__", None)  # Pickle's own note, which only one replica may have.
    body = {"__module__": kind.__module__, "__qualname__": kind.__qualname__}
    bases, attributes = kind.__bases__, {}
    if issubclass(kind, enum.Enum):
        body |= enums.namespace(kind)
        attributes = enums.attributes(kind)
        members = {name: each for name, each in members.items() if name not in kind._member_map_}
    else:
        bases, body = arguments[2], arguments[3] | body
        if typing.NamedTuple in bases:  # It makes its own slots, and its own way to be generic.
            members.pop("__class_getitem__", None)
        elif typing.is_typeddict(kind):  # Its members include those that it inherits.
            bases = tuple(base for base in bases if typing.get_origin(base) is Generic)
        elif (slots := vars(kind).get("__slots__")) is not None:
            body["__slots__"] = slots  # Or its copy would have a `__dict__`.
    description = type(kind), kind.__name__, bases, body, arguments[-2]
    return (
        skeleton,
        description,
        (members, (attributes, _registrations(kind), [*members])),
        None,
        None,
        _fill_skeleton,
    )


def _registrations(kind: type) -> list[abc.ABCMeta]:
    """The standard abstract classes that it belongs to only because it was registered."""
    return [
        abstract
        for abstract in _ABSTRACT
        if issubclass(kind, abstract) and not any(issubclass(b, abstract) for b in kind.__bases__)
    ]


def skeleton(
    metaclass: type, name: str, bases: tuple[Any, ...], body: dict[str, Any], key: str | None
) -> type:
    """The class that cloudpickle knows by this key, else a new one that awaits its state."""
    if (known := cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.get(key)) is not None:
        return known
    with _without_hooks(metaclass, types.resolve_bases(bases)):
        return cloudpickle._make_skeleton_class(metaclass, name, bases, body, key, None)


def _fill_skeleton(kind: type, state: Any) -> None:
    cloudpickle._class_setstate(kind, state)
    attributes, registrations, _ = state[1]
    if issubclass(kind, enum.Enum):
        enums.set_attributes(kind, attributes)
    for abstract in registrations:
        abstract.register(kind)


@contextlib.contextmanager
def _without_hooks(metaclass: type, bases: tuple[type, ...]) -> Iterator[None]:
    """The script's hooks ran when it defined the class, and what they did travels with it."""
    places = {(kind, "__init_subclass__") for base in bases for kind in base.__mro__}
    places.update(itertools.product(metaclass.__mro__, ("__prepare__", "__new__", "__init__")))
    with _DEFINING, contextlib.ExitStack() as hidden:
        for kind, name in places:
            if name in vars(kind) and goes_by_value(kind):
                hidden.callback(type.__setattr__, kind, name, vars(kind)[name])
                type.__delattr__(kind, name)
        yield


class ClassStates:
    """The state that classes had in a task's code, to put back if others have overwritten it."""

    changes = 0

    def __init__(self) -> None:
        self.setters: dict[type, Callable[[], object]] = {}
        self._seen = -1

    def __enter__(self) -> None:
        """Values that are unpacked inside the block leave these classes as the task has them."""
        if self._seen != ClassStates.changes:
            for setter in self.setters.values():
                setter()
            self._seen = ClassStates.changes = ClassStates.changes + 1
        _prevailing.states = self

    def __exit__(self, *_: object) -> None:
        _prevailing.states = _NONE


_NONE = ClassStates()


class _Prevailing(threading.local):
    states = _NONE


_prevailing = _Prevailing()


def _overwrite(kind: type, state: Any) -> None:
    """cloudpickle would leave the members that only another copy has."""
    *_, in_the_end = state[1]  # Some members may come in a second step.
    names = {name for name in in_the_end if not name.startswith("__")}
    for name in (_rebuilt.get(kind, names) - names) & vars(kind).keys():
        delattr(kind, name)
    _rebuilt[kind] = names
    _fill_skeleton(kind, state)


class Unpickler(pickle.Unpickler):
    states: ClassStates | None = None

    def find_class(self, module: str, name: str) -> Any:
        found, states = super().find_class(module, name), self.states

        def set_state(kind: type, state: Any) -> None:
            if kind not in _own and kind not in _prevailing.states.setters:
                _overwrite(kind, state)
                ClassStates.changes += 1
                if states is not None:
                    states.setters[kind] = functools.partial(_overwrite, kind, state)

        return set_state if found is _fill_skeleton else found


class UntilRebound(Generic[Made]):
    """Remembers what was made of some classes, while they stay as they were."""

    def __init__(self) -> None:
        self._known: dict[Hashable, tuple[Made, Captured]] = {}

    def get(self, key: Hashable) -> Made | None:
        known = self._known.get(key)
        return known[0] if known and not known[1].rebound() else None

    def keep(self, key: Hashable, made: Made, kinds: Iterable[type]) -> bool:
        """False if they use an object that can change in place, which would go unnoticed."""
        if not (captured := Captured(kinds)).only_rebinds:
            return False
        if len(self._known) >= _MOST_REMEMBERED:
            self._known.clear()
        self._known[key] = made, captured
        return True


_unpickled: UntilRebound[Classes] = UntilRebound()


def unpickled(data: bytes, states: ClassStates | None) -> Classes:
    """To fill `states`, they must really be unpickled."""
    key = data, _prevailing.states
    if states or (kinds := _unpickled.get(key)) is None:
        unpickler = Unpickler(io.BytesIO(data))
        unpickler.states = states
        kinds = unpickler.load()
        _unpickled.keep(key, kinds, kinds)
    return kinds
