"""Ask a compiler for the types of a kernel's parameters and constants, as NumPy types."""

from __future__ import annotations

import enum
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mtc.compiler.emit import open_scope
from mtc.compiler.signature import Kernel, WrittenParameter
from mtc.compiler.tokens import quote
from mtc.model.program import Parameter

_MOST_NUMBERS = 4096
_LAYOUT_TAG = b"mtc layout here\0"
_DEFAULT_TAG_BYTES = 32
_COMPLEX_NAME = re.compile(r"\bcu(fft)?(Float|Double)?Complex\b")


class _Kind(enum.IntEnum):
    """As in layout.h."""

    UNUSABLE, BYTES, BOOLEAN, SIGNED, UNSIGNED, REAL, COMPLEX, POINTER, ARRAY, RECORD = range(10)


_NUMPY_KINDS = {
    _Kind.BYTES: "u",
    _Kind.BOOLEAN: "b",
    _Kind.SIGNED: "i",
    _Kind.UNSIGNED: "u",
    _Kind.REAL: "f",
    _Kind.COMPLEX: "c",
}


class _Unusable(Exception):
    """Carries the path of members to the part that has no NumPy type."""


@dataclass(frozen=True)
class Probe:
    kernel: Kernel
    parameters: list[WrittenParameter]
    constants: list[str]  # Qualified names.
    fields: list[str]

    def text(self) -> str:
        """What follows the kernel's text and its `mtc_parameter_N` aliases."""
        types = [f"mtc_parameter_{index}" for index in range(len(self.parameters))]
        arguments = ", ".join(
            f"mtc::layout::argument<{kind}>(all, {i})" for i, kind in enumerate(types)
        )
        types += [f"decltype(::{name})" for name in self.constants]
        fields = " ".join(f"X({number}, {name})" for number, name in enumerate(self.fields))
        start = self.kernel.definition.tokens[0]
        here = f"#line {start.line} {quote(start.file)}"
        lines = [
            f"#define MTC_FIELDS(X) {fields}",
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

    def read(self, compiled: bytes) -> tuple[tuple[Parameter, ...], dict[str, np.dtype[Any]]]:
        """The parameters and the constants' types, from the object that `text` compiled to."""
        start = compiled.index(_LAYOUT_TAG) + len(_LAYOUT_TAG)
        count = int(np.frombuffer(compiled, "i8", 1, start)[0])
        numbers = iter(np.frombuffer(compiled, "i8", count, start + 8).tolist())
        parameters = []
        for index, written in enumerate(self.parameters):
            subject = f"parameter '{written.name}' ({written.type_name})"
            dtype, pointer, const = self._outermost(numbers, subject)
            if _COMPLEX_NAME.search(written.type_name) and dtype.shape == (2,):
                dtype = np.dtype(f"c{dtype.itemsize}")
            default = None if pointer else _default_value(compiled, index, dtype)
            parameters.append(
                Parameter(written.name, dtype, pointer, const, written.type_name, default)
            )
        constants = {}
        for name in self.constants:
            constants[name], pointer, _ = self._outermost(numbers, f"constant '{name}'")
            if pointer:
                raise self._refusal(f"constant '{name}'", ())
        return tuple(parameters), constants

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

    def _outermost(self, numbers: Iterator[int], subject: str) -> tuple[np.dtype[Any], bool, bool]:
        kind, size = next(numbers), next(numbers)
        pointer, const = kind == _Kind.POINTER, False
        if pointer:
            const, kind, size = bool(next(numbers)), next(numbers), next(numbers)
        try:
            return self._dtype(numbers, kind, size), pointer, const
        except _Unusable as path:
            raise self._refusal(subject, path.args) from None

    def _dtype(self, numbers: Iterator[int], kind: int, size: int) -> np.dtype[Any]:
        if kind in _NUMPY_KINDS:
            return np.dtype(f"{_NUMPY_KINDS[_Kind(kind)]}{size}")
        if kind == _Kind.ARRAY:
            length = next(numbers)
            element = self._dtype(numbers, next(numbers), next(numbers))
            return np.dtype((element.base, (length, *element.shape)))
        if kind != _Kind.RECORD:
            raise _Unusable
        members = []
        while (number := next(numbers)) != -1:
            name, offset = self.fields[number], next(numbers)
            try:
                members.append((offset, name, self._dtype(numbers, next(numbers), next(numbers))))
            except _Unusable as path:
                raise _Unusable(name, *path.args) from None
        # A class that shows no members, such as cuRAND's state, travels as its bytes.
        members = sorted(members, key=lambda m: m[0]) or [(0, "bytes", np.dtype(("u1", (size,))))]
        offsets, names, formats = map(list, zip(*members, strict=True))
        fields: Any = {"names": names, "formats": formats, "offsets": offsets, "itemsize": size}
        return np.dtype(fields)

    def _refusal(self, subject: str, path: tuple[str, ...]) -> Exception:
        part = f"its member '{'.'.join(path)}'" if path else "it"
        return self.kernel.definition.tokens[0].error(
            f"{subject} of {self.kernel.name} can't be filled from Python: {part} holds an address "
            "or has no NumPy type. Pass numbers, vectors, plain structs, and one pointer for each "
            "array of them."
        )


def _has_usable_default(parameter: WrittenParameter) -> bool:
    return parameter.default is not None and "*" not in parameter.type_name


def _default_value(compiled: bytes, index: int, dtype: np.dtype[Any]) -> Any:
    start = compiled.find(f"mtc default {index}".encode().ljust(_DEFAULT_TAG_BYTES, b"\0"))
    if start < 0:
        return None
    value = np.frombuffer(compiled, dtype, 1, start + _DEFAULT_TAG_BYTES).copy()[0]
    return value.item() if dtype.kind in "biufc" else value
