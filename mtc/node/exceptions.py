"""Lets exceptions be pickled whole: with their tracebacks, causes and fields."""

from __future__ import annotations

import copyreg
from typing import Any

import cloudpickle
from tblib import pickling_support

_UNICODE = ("encoding", "object", "start", "end", "reason")
# tblib skips an exception's constructor, and so loses what these keep outside their `__dict__`.
_FIELDS: dict[type, tuple[str, ...]] = {
    UnicodeDecodeError: _UNICODE,
    UnicodeEncodeError: _UNICODE,
    UnicodeTranslateError: _UNICODE,
    SyntaxError: ("msg", "filename", "lineno", "offset", "text", "end_lineno", "end_offset"),
    StopIteration: ("value",),
    SystemExit: ("code",),
    AttributeError: ("name",),
    NameError: ("name",),
}
_OUTER_FRAMES, _INNER_FRAMES = 20, 60  # Pickling a traceback recurses once for each.


def make_picklable(error: BaseException) -> None:
    pickling_support.install(error)
    seen, linked = set(), [error]
    while linked:
        if id(each := linked.pop()) in seen:
            continue
        seen.add(id(each))
        _shorten(each)
        if _fields(each) and copyreg.dispatch_table.get(type(each)):
            copyreg.pickle(type(each), _with_fields)
        inner = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        linked += [one for one in (each.__cause__, each.__context__, *inner) if one is not None]


def _shorten(error: BaseException) -> None:
    entries, entry = [], error.__traceback__
    while entry:
        entries.append(entry)
        entry = entry.tb_next
    if (left_out := len(entries) - _OUTER_FRAMES - _INNER_FRAMES) > 0:
        entries[_OUTER_FRAMES - 1].tb_next = entries[-_INNER_FRAMES]
        error.add_note(f"{left_out} frames in the middle of its traceback were left out")


def _fields(error: BaseException) -> list[str]:
    own = (name for kind in _FIELDS if isinstance(error, kind) for name in _FIELDS[kind])
    slots = copyreg._slotnames(type(error))  # type: ignore[attr-defined]
    return [name for name in (*own, *slots) if _can_travel(error, name)]


def _can_travel(error: BaseException, name: str) -> bool:
    try:
        if not isinstance(value := getattr(error, name), BaseException):
            cloudpickle.dumps(value)
    except Exception:  # Better an error without a field than no error.
        return False
    return True


def _with_fields(error: Any) -> Any:
    rebuild, arguments, *_ = pickling_support.pickle_exception(error)
    return rebuild, arguments, vars(error) | {name: getattr(error, name) for name in _fields(error)}
