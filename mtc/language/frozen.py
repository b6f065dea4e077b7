"""Notices when the globals and closure variables that a function uses have changed."""

from __future__ import annotations

import contextlib
import io
import pickle
import time
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import xxhash

from mtc.model.captured import Captured
from mtc.model.pickler import Pickler

_CHEAP_PICKLE_BYTES = 1 << 15  # Up to these sizes, everything is compared at every call.
_CHEAP_BUFFER_BYTES = 1 << 19
_PROBES = 256  # Bytes compared at every call in a larger buffer.
_FIRST_CALLS = 4  # After a change, this many get a full look: a loop that makes one makes more.
_CHECK_SHARE = 20  # Later looks take at most this part of the time: 1 in 20.


class Pauses:
    """Counts the script's waits and maps. It often changes things next, and can afford a look."""

    count = 0


class _Image:
    """A hash of some objects as they are now; unless `thorough`, of samples of large buffers."""

    def __init__(self, objects: list[Any], thorough: bool) -> None:
        self._digest, self._thorough = xxhash.xxh3_64(), thorough
        self.sampled = False
        self.size = 0
        try:
            data = pickle.dumps(objects, 5, buffer_callback=self._add_buffer)
        except Exception:  # Such as an instance of a local class. This is many times slower.
            Pickler(file := io.BytesIO(), 5, buffer_callback=self._add_buffer).dump(objects)
            data = file.getvalue()
            self.size = _CHEAP_PICKLE_BYTES // 2
        self._digest.update(data)
        self.size += len(data)
        self.hash = self._digest.intdigest()

    def _add_buffer(self, buffer: pickle.PickleBuffer) -> bool:
        raw = buffer.raw()
        if len(raw) > _CHEAP_BUFFER_BYTES and not self._thorough:
            self.sampled = True
            # An odd step, so that the probes fall on every byte of a number in turn.
            for sample in (raw[:: len(raw) // _PROBES | 1].tobytes(), raw[:64], raw[-64:]):
                self._digest.update(sample)
        else:
            self._digest.update(raw)
        return False


class _Contents:
    """Tells whether objects have been changed in place.

    Small ones are compared in full at every call, and large arrays at some probes. A full look at
    large objects comes after each pause of the script, and as often besides as time allows.
    """

    def __init__(self, objects: list[Any]) -> None:
        self._objects = objects
        self._calls, self._skipped = 0, False
        quick = _Image(objects, thorough=False)
        self._quick = quick.hash if quick.size <= _CHEAP_PICKLE_BYTES else None
        self._full = self._look() if quick.sampled or self._quick is None else None

    def _look(self) -> int:
        began = time.perf_counter()
        found = _Image(self._objects, thorough=True).hash
        self._due = began + _CHECK_SHARE * (time.perf_counter() - began)
        self._pauses = Pauses.count
        return found

    def changed(self) -> bool:
        if self._quick is not None and _Image(self._objects, thorough=False).hash != self._quick:
            return True
        if self._full is None:
            return False
        paused = self._pauses != Pauses.count
        self._calls += 1
        if not paused and self._calls > _FIRST_CALLS and time.perf_counter() < self._due:
            self._skipped = True
            return False
        missed, self._skipped = self._skipped and not paused, False
        changed = self._look() != self._full
        if changed and missed:
            warnings.warn(
                "A large object that a task uses was changed in place between calls, and some of "
                "them may have its earlier state. Pass it to the task as an argument.",
                stacklevel=2,
            )
        return changed


class Frozen:
    """Something made from functions, made again whenever what they captured changes."""

    def __init__(self, functions: Iterable[Any], freeze: Callable[[Any], Any]) -> None:
        self._functions = functions
        self._freeze = freeze
        self._state: tuple[Captured, _Contents | None, Any] | None = None

    def get(self) -> Any:
        if state := self._state:
            captured, contents, value = state
            if not captured.rebound() and not (contents and contents.changed()):
                return value
        captured = Captured(self._functions)
        value = self._freeze(state and state[2])
        contents = None
        # What can't be pickled at all isn't sent with the function, but imported by the workers.
        with contextlib.suppress(Exception):
            contents = _Contents(captured.mutable) if captured.mutable else None
        self._state = captured, contents, value
        return value
