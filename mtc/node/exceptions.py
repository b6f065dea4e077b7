"""Lets exceptions be pickled whole: with their tracebacks, causes and fields."""

from __future__ import annotations

import copyreg
from typing import Any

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
}


def make_picklable(error: BaseException) -> None:
    pickling_support.install(error)
    for kind, reducer in list(copyreg.dispatch_table.items()):
        if reducer is pickling_support.pickle_exception and issubclass(kind, tuple(_FIELDS)):
            copyreg.pickle(kind, _with_fields)


def _with_fields(error: Any) -> Any:
    rebuild, arguments, *_ = pickling_support.pickle_exception(error)
    names = (name for kind in _FIELDS if isinstance(error, kind) for name in _FIELDS[kind])
    return rebuild, arguments, vars(error) | {name: getattr(error, name) for name in names}
