"""Runs one attempt of a command, which writes its outputs to private paths."""

from __future__ import annotations

import codecs
import contextlib
import numbers
import os
import shlex
import shutil
import subprocess
import sys
import textwrap
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from mtc.model.errors import CommandFailed
from mtc.node.context import context
from mtc.node.outputs import Attempt, identity, private_paths
from mtc.node.process import ending

STDIN, AFTER = "_stdin", "_after"  # Keyword arguments that mtc adds to a call.

_Number = numbers.Number | np.bool_
_TAIL_BYTES = 4000
_SHOWN_CHARACTERS = 400
_DRAIN_SECONDS = 1.0  # A process left in the background may hold the pipe open for ever.


class Recipe(NamedTuple):
    """All that is the same in every call of a command."""

    function: Callable[..., Any]
    outputs: tuple[str, ...]
    unpassed: tuple[str, ...]  # Outputs that the function doesn't take.
    stdout: str | None
    stderr: str | None
    env: Mapping[str, str | None]
    cpus: int
    uses_gpus: bool


def run(recipe: Recipe, /, *args: Any, **kwargs: Any) -> Attempt:
    """`kwargs` holds the final path of each output."""
    kwargs.pop(AFTER, None)
    stdin = kwargs.pop(STDIN, None)
    finals = [Path(kwargs.pop(name)) for name in recipe.outputs]
    with private_paths(finals) as privates:
        paths = dict(zip(recipe.outputs, privates, strict=True))
        passed = {name: path for name, path in paths.items() if name not in recipe.unpassed}
        words = _words(recipe.function(*args, **kwargs, **passed))
        environment = _environment(recipe)
        program = shutil.which(words[0], path=environment.get("PATH")) or words[0]
        named = {path: identity(path) for path in (program, *words[1:], stdin or "")}
        code, tail = _execute(words, environment, stdin, paths, recipe)
        if code:
            raise _failed(words, ending(code), code, tail)
        for (name, private), final in zip(paths.items(), finals, strict=True):
            if not private.exists():
                problem = f"exited with 0 but did not write its output {name!r} ({final})"
                raise _failed(words, f"{problem} to the path that it was given", code, tail)
        now = {path: identity(path) for path in named}
        read = [path for path, before in named.items() if before and before == now[path]]
        made = set(map(str, privates))
        changed = [word for word in words[1:] if named[word] != now[word] and word not in made]
        return Attempt(privates, finals, read, changed)


def _words(returned: Any) -> list[str]:
    if not isinstance(returned, list | tuple) or not returned:
        raise TypeError(
            f"A command's function must return a list such as ['sort', path], not {returned!r}. "
            "No shell reads it, so each argument is an item of its own."
        )
    for word in returned:
        if not isinstance(word, str | bytes | os.PathLike | _Number):
            raise TypeError(f"A program's arguments are text, paths and numbers, not {word!r}")
    return [str(w) if isinstance(w, _Number) else os.fsdecode(w) for w in returned]


def _environment(recipe: Recipe) -> dict[str, str]:
    environment: dict[str, str | None] = dict(os.environ)
    if recipe.cpus > 1:  # A worker sets these to 1.
        environment |= {name: str(recipe.cpus) for name in os.environ if "_NUM_THREADS" in name}
    if recipe.uses_gpus and context.in_worker:
        environment["CUDA_VISIBLE_DEVICES"] = context.gpus or ""
        environment["HIP_VISIBLE_DEVICES"] = None  # On AMD it would overrule the other.
    environment.update(recipe.env)
    return {name: value for name, value in environment.items() if value is not None}


def _execute(
    words: list[str],
    environment: dict[str, str],
    stdin: str | None,
    paths: dict[str, Path],
    recipe: Recipe,
) -> tuple[int, str]:
    """The exit code, and the end of the error output."""
    quiet = context.replica > 0  # Its first run has printed already.
    with contextlib.ExitStack() as stack:
        redirected = {name for name in (recipe.stdout, recipe.stderr) if name is not None}
        files = {name: stack.enter_context(open(paths[name], "w+b")) for name in redirected}
        sys.stdout.flush()
        try:
            process = subprocess.Popen(
                words,
                env=environment,
                stdin=stack.enter_context(open(stdin or os.devnull, "rb")),
                stdout=files.get(recipe.stdout or "", subprocess.DEVNULL if quiet else None),
                stderr=files.get(recipe.stderr or "", subprocess.PIPE),
            )
        except OSError as error:
            raise _failed(words, f"could not be started: {error}", None, "") from None
        if recipe.stderr is not None:
            code, log = process.wait(), files[recipe.stderr]
            log.seek(max(log.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
            return code, log.read().decode(errors="replace")
    tail = bytearray()
    reader = threading.Thread(target=_forward, args=(process.stderr, tail, quiet), daemon=True)
    reader.start()
    code = process.wait()
    reader.join(_DRAIN_SECONDS)
    return code, tail.decode(errors="replace")


def _forward(pipe: IO[bytes], tail: bytearray, quiet: bool) -> None:
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    with pipe:
        while data := os.read(pipe.fileno(), 1 << 16):
            tail[:] = (tail + data)[-_TAIL_BYTES:]
            if not quiet:
                print(decoder.decode(data), end="", file=sys.stderr, flush=True)


def _failed(words: list[str], problem: str, code: int | None, tail: str) -> CommandFailed:
    line = shlex.join(words)
    shown = line if len(line) <= _SHOWN_CHARACTERS else line[:_SHOWN_CHARACTERS] + "..."
    message = f"`{shown}` {problem}"
    if tail.strip():
        message += ". Its error output ends:\n" + textwrap.indent(tail.strip(), "  ")
    return CommandFailed(message, code, tail)
