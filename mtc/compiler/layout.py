"""Ask a compiler for the types of a kernel's parameters and constants, as NumPy types."""

from __future__ import annotations

import enum
import re
from collections import Counter, deque
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from mtc.compiler.declarations import Declaration, fields
from mtc.compiler.emit import open_scope
from mtc.compiler.signature import Kernel, WrittenParameter
from mtc.compiler.textures import TEXTURE
from mtc.compiler.tokens import quote

_MOST_NUMBERS = 4096
_LAYOUT_TAG = b"mtc layout here\0"
_DEFAULT_TAG_BYTES = 32
_POINTER_BYTES = 8
_LIBRARY_FIELDS = (
    *("x", "y", "z", "w", "width", "height", "depth", "ptr", "pitch", "xsize", "ysize"),
    *("first", "second", "values", "shape", "offsets"),
)
_COMPLEX_NAME = re.compile(r"\bcu(fft)?(Float|Double)?Complex\b")


class _Kind(enum.IntEnum):
    """As in layout.h."""

    UNUSABLE, BYTES, BOOLEAN, SIGNED, UNSIGNED, REAL, COMPLEX, POINTER, ARRAY, RECORD = range(10)
    REFERENCE, TEXTURE = range(10, 12)


_NUMPY_KINDS = {
    _Kind.BYTES: "u",
    _Kind.BOOLEAN: "b",
    _Kind.SIGNED: "i",
    _Kind.UNSIGNED: "u",
    _Kind.REAL: "f",
    _Kind.COMPLEX: "c",
}


@dataclass(frozen=True)
class Part:
    """A value or a pointer, somewhere inside a parameter."""

    dtype: np.dtype[Any]
    pointer: bool = False
    const: bool = False
    path: tuple[str, ...] = ()  # The members and indices that lead to it.
    offset: int = 0
    usable: bool = True  # False: Python has nothing to put there.

    @property
    def end(self) -> int:
        return self.offset + (_POINTER_BYTES if self.pointer else self.dtype.itemsize)

    def within(self, name: str, offset: int) -> Part:
        return replace(self, path=(name, *self.path), offset=offset + self.offset)


_UNUSABLE = Part(np.dtype("u1"), pointer=True, usable=False)


@dataclass(frozen=True)
class Passed:
    """A parameter of the kernel. Only a struct that holds pointers is in several parts."""

    written: WrittenParameter
    parts: list[Part]
    by_reference: bool
    default: Any

    @property
    def is_as_written(self) -> bool:
        return not self.by_reference and not self.parts[0].path


@dataclass(frozen=True)
class Probe:
    kernel: Kernel
    parameters: list[WrittenParameter]
    constants: list[str]  # Qualified names.
    fields: list[str]  # Every name that a member may have.
    bit_fields: list[str]
    idle_fields: set[str]  # Those that the code declares and never names again.

    @classmethod
    def of(cls, kernel: Kernel, constants: list[str], kept: list[Declaration]) -> Probe:
        own = [field for each in kept for field in fields(each)]
        names = dict.fromkeys([*(name for name, _ in own), *_LIBRARY_FIELDS])
        bit_fields = sorted({name for name, has_bits in own if has_bits})
        uses = Counter(token.text for each in kept for token in each.tokens)
        uses.subtract(name for name, _ in own)
        idle = {name for name, _ in own if uses[name] <= 0}.difference(_LIBRARY_FIELDS)
        return cls(kernel, kernel.parameters(), constants, list(names), bit_fields, idle)

    def text(self) -> str:
        """What follows the kernel's text and its `mtc_parameter_N` aliases."""
        types = [f"mtc_parameter_{index}" for index in range(len(self.parameters))]
        arguments = ", ".join(
            f"mtc::layout::argument<{kind}>(all, {i})" for i, kind in enumerate(types)
        )
        types += [f"decltype(::{name})" for name in self.constants]
        start = self.kernel.definition.tokens[0]
        here = f"#line {start.line} {quote(start.file)}"
        lines = [
            f"#define MTC_FIELDS(X) {_listed(self.fields)}",
            f"#define MTC_BIT_FIELDS(X) {_listed(self.bit_fields)}",
            f"#define MTC_MOST_NUMBERS {_MOST_NUMBERS}",
            "#include <layout.h>",
            here,
            f"MTC_KEPT mtc::layout::Numbers mtc_layout = "
            f"mtc::layout::describe_all<{', '.join(types)}>();",
            here,
            f"MTC_KERNEL void mtc_probe(void** all) {{ {self.kernel.entry}({arguments}); }}",
        ]
        for index, parameter in enumerate(self.parameters):
            if _has_usable_default(parameter):
                lines += [here, self._default_text(index, parameter)]
        return "\n".join(lines) + "\n"

    def read(self, compiled: bytes) -> tuple[list[Passed], dict[str, np.dtype[Any]]]:
        """The parameters and the constants' types, from the object that `text` compiled to."""
        start = compiled.index(_LAYOUT_TAG) + len(_LAYOUT_TAG)
        count = int(np.frombuffer(compiled, "i8", 1, start)[0])
        numbers = deque(np.frombuffer(compiled, "i8", count, start + 8).tolist())
        passed = []
        for index, written in enumerate(self.parameters):
            by_reference = numbers[0] == _Kind.REFERENCE
            parts = self._usable(numbers, f"parameter '{written.name}' ({written.type_name})")
            if _COMPLEX_NAME.search(written.type_name) and parts[0].dtype.shape == (2,):
                parts[0] = replace(parts[0], dtype=np.dtype(f"c{parts[0].dtype.itemsize}"))
            default = _default_value(compiled, index, parts[0].dtype) if _is_plain(parts) else None
            passed.append(Passed(written, parts, by_reference, default))
        constants = {}
        for name in self.constants:
            parts = self._usable(numbers, f"constant '{name}'")
            if not _is_plain(parts):
                raise self._refusal(f"constant '{name}'", next(p.path for p in parts if p.pointer))
            constants[name] = parts[0].dtype
        return passed, constants

    def _default_text(self, index: int, parameter: WrittenParameter) -> str:
        """The default is evaluated in the kernel's namespace, with its template parameters."""
        kernel, kind = self.kernel, f"mtc_parameter_{index}"
        scope = kernel.definition.scope
        holder = f"mtc_default_of_{index}"
        path = "::".join([*(part.split()[-1] for part in scope), holder])
        return (
            f"{open_scope(scope)} {kernel.template_head} struct {holder} {{ "
            f"static __device__ constexpr {kind} get() {{ {kind} value = {parameter.default}; "
            f"return value; }} }}; {'}' * len(scope)} "
            f"MTC_KEPT mtc::layout::Tagged<{kind}> mtc_default_{index} = "
            f'{{"mtc default {index}", ::{path}{kernel.template_arguments}::get()}};'
        )

    def _usable(self, numbers: deque[int], subject: str) -> list[Part]:
        parts = self._parts(numbers)
        if unusable := _unusable(parts):
            raise self._refusal(subject, unusable[0].path)
        return parts

    def _parts(self, numbers: deque[int]) -> list[Part]:
        """Take one type's description from the front of `numbers`."""
        kind, size = _Kind(numbers.popleft()), numbers.popleft()
        if kind in _NUMPY_KINDS:
            return [Part(np.dtype(f"{_NUMPY_KINDS[kind]}{size}"))]
        if kind == _Kind.TEXTURE:
            return [Part(TEXTURE)]
        if kind in (_Kind.POINTER, _Kind.REFERENCE):
            const, target = bool(numbers.popleft()), self._parts(numbers)
            is_value = kind == _Kind.REFERENCE and const
            return target if is_value else _unusable(target) or [Part(target[0].dtype, True, const)]
        if kind == _Kind.ARRAY:
            length, element = numbers.popleft(), self._parts(numbers)
            if _unusable(element):
                return element
            if _is_plain(element):
                return [Part(np.dtype((element[0].dtype.base, (length, *element[0].dtype.shape))))]
            return [p.within(str(i), i * size // length) for i in range(length) for p in element]
        if kind == _Kind.RECORD:
            return self._record(numbers, size)
        return [_UNUSABLE]

    def _record(self, numbers: deque[int], size: int) -> list[Part]:
        members: list[Part] = []
        while (number := numbers.popleft()) != -1:
            name, offset = self.fields[number], numbers.popleft()
            parts = self._parts(numbers)
            if not (name in self.idle_fields and _unusable(parts)):
                members += [part.within(name, offset) for part in parts]
        members.sort(key=lambda member: member.offset)
        if any(member.pointer for member in members):
            for earlier, later in pairwise(members):
                if later.offset < earlier.end:  # A union: only one of them could be given.
                    return _unusable(members) or [replace(later, usable=False, pointer=True)]
            return members
        # A class that shows no members, such as cuRAND's state, travels as its bytes.
        members = members or [Part(np.dtype(("u1", (size,))), path=("bytes",))]
        layout: Any = {
            "names": [member.path[0] for member in members],
            "formats": [member.dtype for member in members],
            "offsets": [member.offset for member in members],
            "itemsize": size,
        }
        return [Part(np.dtype(layout))]

    def _refusal(self, subject: str, path: tuple[str, ...]) -> Exception:
        part = f"its member '{'.'.join(path)}'" if path else "it"
        return self.kernel.definition.tokens[0].error(
            f"{subject} of {self.kernel.name} can't be filled from Python: {part} holds an address "
            "or has no NumPy type. Pass numbers, vectors, structs, and one pointer for each array. "
            "The elements of an array can't hold pointers."
        )


def _listed(names: list[str]) -> str:
    return " ".join(f"X({number}, {name})" for number, name in enumerate(names))


def _unusable(parts: list[Part]) -> list[Part]:
    return [part for part in parts if not part.usable]


def _is_plain(parts: list[Part]) -> bool:
    return not any(part.pointer for part in parts)


def _has_usable_default(parameter: WrittenParameter) -> bool:
    return parameter.default is not None and not {"*", "&"} & set(parameter.type_name)


def _default_value(compiled: bytes, index: int, dtype: np.dtype[Any]) -> Any:
    start = compiled.find(f"mtc default {index}".encode().ljust(_DEFAULT_TAG_BYTES, b"\0"))
    if start < 0:
        return None
    value = np.frombuffer(compiled, dtype, 1, start + _DEFAULT_TAG_BYTES).copy()[0]
    return value.item() if dtype.kind in "biufc" else value
