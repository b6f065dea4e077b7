"""Says why a function can't be compiled, and on which of the user's lines."""

from __future__ import annotations

import dis
import linecache
import os
import re
import types
from collections.abc import Iterator, Sequence
from typing import Any

from mtc.compiler.jit import externals, modules
from mtc.compiler.jit.references import codes, globals_of
from mtc.model.errors import CompileError

Place = tuple[str, int]

_LARGEST_CONSTANT_BYTES = 10**6  # Numba refers to a larger array by its address.
_LONGEST_REASON_LINES = 24
# The first that fits a refused symbol explains it.
_REASONS = {
    "numba_(xx|ez)": "it uses BLAS or LAPACK, which one thread of a device lacks. Write a loop",
    "NRT_|numba_(list|dict)": "it makes a dict, a set or a typed list. Use small arrays",
    "numba_gil|PySys|numba_print": "it prints or needs the interpreter, which a device can't do",
    "numba_get_.._random_state": (
        "it draws random numbers without a seed, so its two runs would differ. Pass a seed as an "
        "argument, and use rng = np.random.default_rng(seed) or np.random.seed(seed)"
    ),
    "": "it needs the library function {}, which devices don't have",
}


def _complaint(function: Any, place: Place, reason: str) -> CompileError:
    lines = [f"{place[0]}:{place[1]}: {function.__name__} can't be compiled: {reason}"]
    if source := linecache.getline(*place).strip():
        lines.insert(1, f"    {source}")
    return CompileError("\n".join(lines))


def _start(function: Any) -> Place:
    return function.__code__.co_filename, function.__code__.co_firstlineno


def about_returning(function: Any, reason: str) -> CompileError:
    lines = [line for *_, line in function.__code__.co_lines() if line]
    return _complaint(function, (function.__code__.co_filename, max(lines)), reason)


def about_addresses(function: types.FunctionType) -> CompileError:
    for name, value in globals_of(function).items():
        if getattr(value, "nbytes", 0) > _LARGEST_CONSTANT_BYTES:
            reason = f"the global array {name} is over 1 MB. Pass it as an argument, with partial()"
            return _complaint(function, _reads(name, [function])[0], reason)
    reason = (
        "it uses an address in this process: a C function, or a captured array over 1 MB. "
        "Pass large arrays as arguments"
    )
    return _complaint(function, _start(function), reason)


def about_numba(functions: Sequence[types.FunctionType], errors: list[Exception]) -> CompileError:
    """Of several attempts, the one that got furthest names the real trouble."""
    files = {os.path.abspath(each.__code__.co_filename): _start(each)[0] for each in functions}

    def places(error: Exception) -> list[Place]:
        """The innermost first."""
        text = _plain(error)
        found = re.findall(r'File "([^"\n]+)", line (\d+)', text)
        if name := re.search(r"name '(\w+)' is not defined", text):  # Numba gives no line.
            found[:0] = _reads(name[1], functions)
        found += re.findall(r"Raised from (.+?) \((\d+)\)", text)
        named = [(files.get(os.path.abspath(file)), int(line)) for file, line in found]
        return [(file, line) for file, line in named if file] or [_start(functions[0])]

    error = max(errors, key=lambda error: [line for _, line in reversed(places(error))])
    text = re.split(r'\n\s*(?:File "|During: )', _plain(error))[0]
    lines = [x for x in text.splitlines() if x.strip() and not x.startswith("Failed in nopython")]
    reason = "\n".join(lines[:_LONGEST_REASON_LINES])
    if "setitem(readonly array" in reason:
        reason = "arrays are read-only here. Return numbers instead, or write a kernel"
    elif seed := re.search("default_rng needs a seed.*", _plain(error)):
        reason = seed[0]
    elif missing := re.search(r"missing a required argument: '\w+'", reason):
        reason = (
            f"a call is {missing[0]}. Numba may need one that NumPy doesn't, as in integers(0, n)"
        )
    first, _, rest = reason.partition("\n")
    complaint = _complaint(functions[0], places(error)[0], first)
    return CompileError(f"{complaint}\n{rest}".rstrip())


def _reads(name: str, functions: Sequence[types.FunctionType]) -> list[Place]:
    return [
        (code.co_filename, step.positions.lineno or 0)
        for function in functions
        for code in codes(function.__code__)
        for step in dis.get_instructions(code)
        if step.opname == "LOAD_GLOBAL" and step.argval == name and step.positions
    ]


def _plain(error: Exception) -> str:
    return re.sub(r"\x1b\[[0-9;]*m", "", str(error))


def refused_symbols(module: Any) -> list[str]:
    needed = modules.undefined(module)
    refused = [name for name in needed if not externals.is_available(name)]
    if "numba_rnd_init" not in needed:
        refused += [name for name in needed if name.endswith("_random_state")]
    return refused


def about_symbols(
    functions: Sequence[types.FunctionType], refused: list[str], text: str
) -> CompileError:
    """`text` is the module, compiled with line numbers."""
    symbol, reason = next(
        (symbol, reason)
        for pattern, reason in _REASONS.items()
        for symbol in refused
        if re.match(pattern, symbol)
    )
    files = {os.path.basename(_start(each)[0]): _start(each)[0] for each in functions}
    places = ((files[name], line) for name, line in _uses(symbol, text) if name in files and line)
    return _complaint(functions[0], next(places, _start(functions[0])), reason.format(symbol))


def _uses(symbol: str, text: str) -> Iterator[Place]:
    """Lines that use a symbol, followed by those that lead there."""
    nodes = dict(re.findall(r"(?m)^(!\d+) = (.*)", text))
    bodies = re.findall(r'(?ms)^define [^@]*@("[^"]+"|[^(]+)\([^\n]*\n(.*?)^}', text)

    def field(node: str, name: str) -> str:
        found = re.search(rf'\b{name}: "?([^",)]*)', nodes.get(node, ""))
        return found[1] if found else ""

    wanted = [symbol]
    for callee in wanted:
        for caller, body in bodies:
            for use in re.findall(rf"(?m)^.*@{re.escape(callee)}(?![\w$]).*", body):
                if caller not in wanted:
                    wanted.append(caller)
                node = use.partition("!dbg ")[2].partition(",")[0]
                while node:
                    file = field(field(field(node, "scope"), "file"), "filename")
                    yield os.path.basename(file), int(field(node, "line") or 0)
                    node = field(node, "inlinedAt")
