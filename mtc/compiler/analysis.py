"""From a source to a program: the slow path of `describe`, whose result is cached."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from mtc.compiler import build
from mtc.compiler.adapter import ROWS, with_parameters, with_rows, with_texture_in_reach
from mtc.compiler.cache import digest
from mtc.compiler.declarations import Declaration, split
from mtc.compiler.emit import emit
from mtc.compiler.flags import Flags
from mtc.compiler.host_types import with_host_types_hidden
from mtc.compiler.layout import Probe
from mtc.compiler.library import is_system_header
from mtc.compiler.linkage import (
    OTHER_FILE_REMEDY,
    is_extern_variable,
    undefined_functions,
    with_externs_settled,
)
from mtc.compiler.preprocess import Files, Preprocessor, Unit
from mtc.compiler.reach import reachable
from mtc.compiler.signature import Kernel, find_kernel
from mtc.compiler.targets import AMD, CPU, NVIDIA, TARGETS, Target, nvidia_target
from mtc.compiler.tokens import lex, logical_lines, quote
from mtc.compiler.toolchain import REFUSAL_MARK
from mtc.compiler.traits import HARDWARE_INDEX, Traits, traits_of
from mtc.model.errors import CompileError
from mtc.model.program import Program

_FLOAT_ATOMIC_IN_PTX = re.compile(r"\b(atom|red)(\.\w+)*\.add(\.\w+)*\.b?f(16|32|64)")


@dataclass(frozen=True)
class _Reading:
    """The source as some targets see it."""

    unit: Unit
    kernel: Kernel
    declarations: list[Declaration]
    kept: list[Declaration]
    constants: list[str]  # The qualified names of the constants to fill.
    traits: Traits

    def text_for(self, target: Target) -> str:
        return emit(self.kept, lex(self.kernel.written_arguments, "<name>"), self.unit, target)

    @cached_property
    def text_for_nvidia(self) -> str:
        return self.text_for(TARGETS[-1])

    def spelled(self) -> list[str]:
        return [token.text for each in self.kept for token in each.tokens]


@dataclass
class Analysis:
    text: str
    file: str
    directory: str
    name: str | None
    flag_words: tuple[str, ...]
    constant_names: tuple[str, ...]

    def __post_init__(self) -> None:
        self.flags = Flags.parse(self.flag_words)
        self.files = Files(self.flags.include_directories)
        self._reference = nvidia_target(self.flags.architecture)
        self._lines = logical_lines(self.text, self.file)

    def run(self) -> tuple[Program, dict[str, np.dtype[Any]]]:
        """The program without its constants' values, and the type of each by its symbol."""
        readings = {self._reference: (main := self._read(self._reference))}
        self._check_missing_headers(main)
        texts = {target: self._text_for(target, readings) for target in TARGETS}
        text = _select_by_target(texts)
        if main.constants:
            addresses = ", ".join(f"(void*)&::{name}" for name in main.constants)
            text += f"#define MTC_CONSTANTS {addresses}\n"
        traits = [reading.traits for reading in readings.values()]
        program = Program(
            name=main.kernel.name,
            entry=main.kernel.entry,
            text=text,
            parameters=(),
            digest=digest(text, main.kernel.entry, self.flag_words),
            flags=self.flag_words,
            cooperative=any(each.cooperative for each in traits),
        )
        probe = Probe.of(main.kernel, main.constants, main.kept)
        compiled, ptx = self._compile(program, probe, main)
        passed, constants = probe.read(compiled)
        program = _with_traits(with_parameters(program, passed, main.kept), traits, compiled, ptx)
        return program, {_symbol(name): dtype for name, dtype in constants.items()}

    def _compile(self, program: Program, probe: Probe, main: _Reading) -> tuple[bytes, str]:
        try:
            return build.probe(program, len(probe.parameters), probe.text())
        except CompileError as error:
            raise CompileError("\n".join([str(error), *_hints(main, str(error))])) from None

    def _check_missing_headers(self, main: _Reading) -> None:
        """A missing header can be left out only if it couldn't have changed the kernel."""
        tests = main.unit.doubtful_macros
        if names := [name for name in tests if self._depends_on(name, main)]:
            header = main.unit.missing_headers[0]
            listed = ", ".join(f"{name} ({tests[name].place})" for name in names)
            raise header.error(
                f"can't find {header.text}, which may define {listed}, on which the kernel "
                'depends. Name its folder with flags=["-I/path/to/folder"], or settle each macro, '
                f"as with -D{names[0]} or -U{names[0]}."
            )

    def _depends_on(self, macro: str, main: _Reading) -> bool:
        try:
            return self._read(self._reference, f"#define {macro} 1\n").spelled() != main.spelled()
        except CompileError:
            return False

    def _read(self, target: Target, definitions: str = "") -> _Reading:
        flags = replace(self.flags, preamble=self.flags.preamble + definitions)
        unit = Preprocessor(self.files, flags, target).run(self._lines, self.directory)
        declarations = with_host_types_hidden(list(split(unit.tokens)))
        declarations = [with_rows(with_texture_in_reach(each)) for each in declarations]
        asked = unit.macros.expand(lex(self.name or "", "<name>"))
        kernel = find_kernel(declarations, asked, self.file)
        constants = [_find_constant(declarations, name) for name in self.constant_names]
        roots = [token.text for token in asked] + [name.split("::")[-1] for name in constants]
        kept = reachable(declarations, kernel.declarations, roots, unit.system_headers)
        kept = list(with_externs_settled(kept, constants))
        return _Reading(unit, kernel, declarations, kept, constants, traits_of(kept))

    def _text_for(self, target: Target, readings: dict[Target, _Reading]) -> str:
        """A target that can't have this kernel gets an `#error`, so the others still can."""
        try:
            alike = (r for other, r in readings.items() if r.unit.is_same_for(other, target))
            reading = next(alike, None) or readings.setdefault(target, self._read(target))
            return reading.text_for_nvidia if target.is_nvidia else reading.text_for(target)
        except CompileError as error:
            return f"#error {quote(REFUSAL_MARK + str(error))}\n"


def _hints(reading: _Reading, log: str) -> Iterator[str]:
    """What the compiler can't know: that something was left out, and why."""
    kept = {name for each in reading.kept for name in each.names}
    quoted = set(re.findall(r"""["'](\w+)["']""", log)) - kept
    for each in reading.declarations:
        for name in quoted.intersection(each.names):
            subject = f"'{name}' ({each.tokens[0].place})"
            if is_extern_variable(each):
                yield f"{subject} is extern. {OTHER_FILE_REMEDY}, or give its value in constants=."
            elif each.kind in ("function", "variable") and "__global__" not in each.head:
                yield f"{subject} is the host's. Mark it __device__."
    if ROWS in reading.spelled():
        yield (
            f"A T** parameter becomes {ROWS}<T>, whose pointers the kernel may read. It can't "
            "change them, or hand the table on as a T**."
        )
    if "Unresolved extern" in log:
        for name in undefined_functions(reading.kept):
            yield f"'{name}' is only declared. {OTHER_FILE_REMEDY}."
    if absent := [name for name in reading.unit.system_headers if not is_system_header(name)]:
        yield (
            f"These headers were not found: {', '.join(dict.fromkeys(absent))}. If the kernel "
            'needs one, name its folder with flags=["-I/path/to/folder"].'
        )


def _select_by_target(texts: dict[Target, str]) -> str:
    """One text for all targets, in which a target has a branch only if it needs its own."""
    on_nvidia = {texts[target] for target in NVIDIA.values()}
    branches = [target for target in (CPU, AMD) if on_nvidia != {texts[target]}]
    branches += [new for new, old in pairwise(NVIDIA.values()) if texts[new] != texts[old]]
    oldest = texts[TARGETS[-1]]
    chain = "#el".join(f"if {target.test}\n{texts[target]}" for target in branches)
    return f"#{chain}#else\n{oldest}#endif\n" if branches else oldest


def _find_constant(declarations: list[Declaration], asked: str) -> str:
    found = [
        each.qualified(name)
        for each in declarations
        if each.kind == "variable" and each.head & {"__constant__", "__device__"}
        if not each.head & {"const", "constexpr"}
        for name in each.names
    ]
    matches = [asked] if asked in found else [n for n in found if n.endswith(f"::{asked}")]
    if len(matches) != 1:
        raise CompileError(
            f"constants= names {asked!r}, which is not one writable __constant__ variable. "
            f"The source has: {', '.join(found) or 'none'}."
        )
    return matches[0]


def _symbol(qualified_name: str) -> str:
    """The linker's name for a variable."""
    parts = qualified_name.split("::")
    return parts[0] if len(parts) == 1 else f"_ZN{''.join(f'{len(p)}{p}' for p in parts)}E"


def _with_traits(program: Program, traits: list[Traits], compiled: bytes, ptx: str) -> Program:
    state = next((each.state for each in traits if each.state), None)
    grid_sync = any(each.grid_sync for each in traits)
    reason = None
    if state:
        reason = f"it keeps state in the mutable variable '{state}'"
    elif grid_sync:
        reason = "it synchronises the whole grid"
    elif any(each.reads_hardware_index for each in traits) or HARDWARE_INDEX.search(ptx):
        reason = "it reads the hardware block index"
    float_atomics = (
        any(each.retries_atomically_on_floats for each in traits)
        or bool(_FLOAT_ATOMIC_IN_PTX.search(ptx))
        or b"mtc float atomic" in compiled
    )
    return replace(
        program,
        float_atomics=float_atomics,
        stateful=state is not None,
        grid_sync=grid_sync,
        unfusable=reason,
    )
