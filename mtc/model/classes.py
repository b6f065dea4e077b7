"""Classes that travel by value, as those of a script do.

cloudpickle keeps one class object for all copies, and each copy that arrives overwrites it. A class
takes many times longer to pickle than one of its instances, so it is pickled apart from them, and
only when it has changed.
"""

from __future__ import annotations

import enum
import functools
import io
import pickle
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Generic, TypeVar

from mtc.model.captured import Captured

_SETTER = "_class_setstate"
SETTER_MARK = _SETTER.encode()  # In every pickle that holds such a class.
_MOST_REMEMBERED = 128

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
    if (slots := vars(kind).get("__slots__")) and not issubclass(kind, enum.Enum):
        arguments[3]["__slots__"] = slots  # Or its copy would have a `__dict__`.
    return reduction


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


def _overwrite(set_state: Callable[[type, Any], object], kind: type, state: Any) -> None:
    """cloudpickle would leave the members that only another copy has."""
    names = {name for name in state[0] if not name.startswith("__")}
    for name in (_rebuilt.get(kind, names) - names) & vars(kind).keys():
        delattr(kind, name)
    _rebuilt[kind] = names
    set_state(kind, state)


class Unpickler(pickle.Unpickler):
    states: ClassStates | None = None

    def find_class(self, module: str, name: str) -> Any:
        found, states = super().find_class(module, name), self.states

        def set_state(kind: type, state: Any) -> None:
            if kind not in _own and kind not in _prevailing.states.setters:
                _overwrite(found, kind, state)
                ClassStates.changes += 1
                if states is not None:
                    states.setters[kind] = functools.partial(_overwrite, found, kind, state)

        return set_state if name == _SETTER else found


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
