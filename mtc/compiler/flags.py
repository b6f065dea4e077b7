"""nvcc-style flags, sorted by what they mean so that each compiler gets its own spelling."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from mtc.model.errors import CompileError

_ALIASES = {
    "define-macro": "D",
    "undefine-macro": "U",
    "include-path": "I",
    "isystem": "I",
    "pre-include": "include",
    "optimize": "O",
    "device-debug": "G",
    "generate-line-info": "lineinfo",
    "gpu-architecture": "arch",
    "ptxas-options": "Xptxas",
}
_NVRTC_SWITCHES = {"use_fast_math", "lineinfo", "G", "restrict", "extra-device-vectorization"}
_NVRTC_SETTINGS = {"maxrregcount", "fmad", "prec-div", "prec-sqrt", "Xptxas"}
# These choose the device, or concern host code, linking or warnings: mtc decides all of that.
_IGNORED_SWITCHES = {
    *("c", "g", "w", "m64", "dc", "dw", "device-c", "disable-warnings", "Wall", "Wextra"),
    *("expt-relaxed-constexpr", "expt-extended-lambda", "extended-lambda", "default-device"),
    *("device-as-default-execution-space", "Wno-deprecated-gpu-targets", "device-int128"),
}
_IGNORED_SETTINGS = {
    *("arch", "code", "gpu-code", "gencode", "generate-code", "rdc", "relocatable-device-code"),
    *("Xcompiler", "compiler-options", "Xcudafe", "ccbin", "diag-suppress", "ftz", "x"),
}
_TAKE_A_VALUE = {"D", "U", "I", "O", "include", "std", "fsanitize"}


@dataclass
class Flags:
    preamble: str = ""  # -D, -U and -include, as directives.
    include_directories: tuple[str, ...] = ()
    standard: int = 17
    architecture: str = "sm_90"  # What the kernel is checked against. Workers build for their own.
    optimization: str = "3"
    sanitizers: list[str] = field(default_factory=list)
    nvrtc: list[str] = field(default_factory=list)

    @classmethod
    def parse(cls, words: Sequence[str]) -> Flags:
        flags = cls()
        for word, name, value in _split(words):
            flags._add(word, name, value)
        return flags

    def _add(self, word: str, name: str, value: str) -> None:
        if name == "D":
            macro, equals, body = value.partition("=")
            self.preamble += f"#define {macro} {body if equals else 1}\n"
        elif name == "U":
            self.preamble += f"#undef {value}\n"
        elif name == "include":
            self.preamble += f'#include "{value}"\n'
        elif name == "I":
            self.include_directories += (os.path.abspath(os.path.expanduser(value)),)
        elif name == "std" and value in ("c++03", "c++11", "c++14", "c++17", "c++20"):
            self.standard = max(17, int(value[3:]))
            self.preamble += "#define __cplusplus 202002L\n" if self.standard == 20 else ""
        elif name == "O" and value in ("0", "1", "2", "3"):
            self.optimization = value
        elif name == "fsanitize" and set(value.split(",")) <= {"address", "undefined"}:
            self.sanitizers += value.split(",")
        elif name == "arch" and re.fullmatch(r"sm_(9\d|1\d\d)[af]?", value):
            self.architecture = value
        elif name in _NVRTC_SWITCHES:
            self.nvrtc.append(f"-{name}")
            self.optimization = "0" if name == "G" else self.optimization
        elif name in _NVRTC_SETTINGS:
            self.nvrtc += [f"-{name}={part}" for part in value.split(",")]
        elif name not in _IGNORED_SWITCHES | _IGNORED_SETTINGS:
            raise CompileError(
                f"Unknown compiler flag {word!r}. Flags are written as for nvcc, one to a string: "
                "-D, -U, -I, -include, --std, -O0 to -O3, -G, -lineinfo, --use_fast_math, --fmad, "
                "--prec-div, --prec-sqrt, --maxrregcount, -Xptxas, -fsanitize=address,undefined."
            )


def _split(words: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    """Each flag as written, its name and its value."""
    remaining = iter(words)
    for word in remaining:
        if word[:2] in ("-D", "-U", "-I", "-O"):
            name, value = word[1], word[2:].strip()
        else:
            name, _, value = word.lstrip("-").replace(" ", "=", 1).partition("=")
            name = _ALIASES.get(name, name) if word.startswith("-") else ""
        if not value and name in _TAKE_A_VALUE | _NVRTC_SETTINGS | _IGNORED_SETTINGS:
            value = next(remaining, "")
            if not value:
                raise CompileError(f"The compiler flag {word!r} needs a value.")
        yield word, name, value
