"""Classes that travel by value, as those of a script do.

cloudpickle keeps one class object for all copies, and each copy that arrives overwrites it.
"""

from __future__ import annotations

import functools
import pickle
import weakref
from collections.abc import Callable
from typing import Any

_SETTER = "_class_setstate"
SETTER_MARK = _SETTER.encode()  # In every pickle that holds such a class.

_own: weakref.WeakSet[type] = weakref.WeakSet()
_rebuilt: weakref.WeakSet[type] = weakref.WeakSet()


def note_leaving(kind: type) -> None:
    """A class that this process made is never overwritten by a copy that comes back."""
    if kind not in _rebuilt:
        _own.add(kind)


class ClassStates:
    """The state that classes had in one pickle, to put back if others have overwritten it."""

    changes = 0

    def __init__(self) -> None:
        self.setters: list[Callable[[], object]] = []
        self._seen = -1

    def restore(self) -> None:
        if self._seen != ClassStates.changes:
            for setter in self.setters:
                setter()
            self._seen = ClassStates.changes = ClassStates.changes + 1


class Unpickler(pickle.Unpickler):
    states: ClassStates | None = None

    def find_class(self, module: str, name: str) -> Any:
        found, states = super().find_class(module, name), self.states

        def set_state(kind: type, state: Any) -> None:
            if kind not in _own:
                _rebuilt.add(kind)
                found(kind, state)
                ClassStates.changes += 1
                if states is not None:
                    states.setters.append(functools.partial(found, kind, state))

        return set_state if name == _SETTER else found
