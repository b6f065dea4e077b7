"""What the compilers have in common."""

from __future__ import annotations

import re
from dataclasses import dataclass

from mtc.model.errors import CompileError

# Starts an `#error` that stands in for a kernel which the target can't have.
REFUSAL_MARK = "mtc refuses: "
_LONGEST_LOG_LINES = 60


@dataclass(frozen=True)
class Toolchain:
    name: str
    version: str | None  # None: it is missing, or doesn't work.
    path: str | None
    remedy: str  # How to get it.

    def require(self) -> Toolchain:
        if self.version is None:
            raise CompileError(f"No working {self.name} was found. {self.remedy}")
        return self


def failure(compiler: str, log: str) -> CompileError:
    """The compiler's complaint, with every place written as `file:line`."""
    if refusal := re.search(f'(?m){REFUSAL_MARK}(.*?)"?$', log):
        return CompileError(re.sub(r"\\(.)", r"\1", refusal[1]))
    lines = re.sub(r"(?m)^(\S.*?)\((\d+)\): ", r"\1:\2: ", log).strip("\0\n ").splitlines()
    if len(lines) > _LONGEST_LOG_LINES:
        lines[_LONGEST_LOG_LINES:] = [f"... and {len(lines) - _LONGEST_LOG_LINES} more lines"]
    return CompileError("\n".join([f"{compiler} could not compile the kernel:", *lines]))
