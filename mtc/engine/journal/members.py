"""What makes a class or a library's object what it is, where its pickle would not tell."""

from __future__ import annotations

import contextlib
import re
import types
from typing import Any

import numpy as np

from mtc.model.atoms import ATOMS

_NOTES = ("__doc__", "__module__", "__dict__", "__weakref__", "__firstlineno__", "__slotnames__")
# These follow from the rest, and hold addresses or caches that differ from run to run.
_DERIVED = frozenset(
    {"_abc_impl", "__signature__", "__pydantic_core_schema__", "__pydantic_validator__"}
    | {"__pydantic_serializer__", "__pydantic_parent_namespace__", "__pydantic_setattr_handlers__"}
)
_LEFT_OUT = _DERIVED.union(_NOTES)
_FIELD_TYPES = (types.GetSetDescriptorType, types.MemberDescriptorType)
_ADDRESS = re.compile(r"0x[0-9a-f]+|:\d{6,}")


def of_class(kind: type) -> list[tuple[str, Any]]:
    members = {name: each for name, each in vars(kind).items() if name not in _LEFT_OUT}
    if decorators := members.get("__pydantic_decorators__"):  # Their functions are members too.
        members["__pydantic_decorators__"] = _ADDRESS.sub("", repr(decorators)).encode()
    if annotate := members.get("__annotate_func__"):  # Its closure holds the whole class body.
        members["__annotate_func__"] = getattr(annotate, "__code__", annotate)
    return sorted(members.items())


def of_opaque(value: Any) -> list[Any]:
    """The plain fields of a built-in object, such as the format of a `struct.Struct`."""
    fields = []
    for name, field in vars(type(value)).items():
        if name[0] != "_" and type(field) in _FIELD_TYPES:
            with contextlib.suppress(Exception):  # As from a connection that is closed.
                if type(content := getattr(value, name)) in ATOMS:
                    fields.append(ascii(content).encode())
    return fields


def of_numba(function: Any) -> list[Any]:
    """The options of its decorator, and its signatures if those were given."""
    compiler = getattr(function, "_dispatcher", function)  # That of a `vectorize`.
    fixed = getattr(function, "_frozen", False) or not getattr(function, "_can_compile", True)
    signatures = getattr(function, "types", None) or getattr(function, "nopython_signatures", ())
    options = getattr(compiler, "targetoptions", None), ascii(getattr(compiler, "locals", None))
    return [*options, ascii(signatures) if fixed else None]


def texts_in(value: Any) -> set[str]:
    """Those that NumPy or Arrow holds as mere bytes."""
    if isinstance(value, np.ndarray | np.generic):
        array: Any = np.asarray(value)
        if array.dtype.names:
            return set().union(*(texts_in(array[name]) for name in array.dtype.names))
        return set(array.ravel().tolist()) if array.dtype.kind == "U" else set()
    if type(value).__module__ == "pyarrow.lib" and "string" in str(getattr(value, "type", "")):
        items = value.to_pylist() if hasattr(value, "to_pylist") else ()
        return {item for item in items if type(item) is str}
    return set()
