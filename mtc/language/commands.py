"""`mtc.command`: external programs as tasks.

A call is two steps. A worker runs the program on private paths; once that has committed, a hidden
step moves the files into place. So no failed, outvoted or stray attempt touches a final path.
"""

from __future__ import annotations

import copy
import functools
import inspect
import math
import numbers
import os
import re
import string
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self, overload

from mtc.language import claims
from mtc.language.base import Input, TaskBase, as_column, hint, row_count, with_exact_integers
from mtc.language.claims import Claim
from mtc.language.function_arguments import describe_argument
from mtc.language.functions import FunctionTask
from mtc.language.future import Future, future_kind
from mtc.language.future_array import FutureArray, gather
from mtc.language.intake import Intake
from mtc.language.scope import current_scope
from mtc.model.values import record
from mtc.node import outputs
from mtc.node.commands import AFTER, STDIN, Recipe, run

Template = str | os.PathLike[str] | Callable[..., Any]

_SETTINGS: dict[str, Any] = {
    "out": {},
    "stdin": None,
    "stdout": None,
    "stderr": None,
    "env": {},
    "cpus": 1,
    "gpus": 0,
}


@overload
def command(function: Callable[..., Any], /, **options: Any) -> CommandTask: ...
@overload
def command(**options: Any) -> Callable[[Callable[..., Any]], CommandTask]: ...
def command(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a task of the program whose argument list the function returns. No shell reads it.

    `out` maps names to paths such as "run-{seed}.txt"; the function gets a private path under
    each name. `stdout` and `stderr` name outputs, `stdin` a parameter or a path. `env` adds to the
    environment. `cpus` and `gpus` are what one call needs: `gpus=0.25` runs four on a card.
    """
    define = functools.partial(CommandTask, options=options)
    return define if function is None else define(function)


class _Pattern:
    """A path that depends on a call's arguments."""

    def __init__(self, label: str, template: Template, parameters: list[str]) -> None:
        self.label, self._template = label, template
        if callable(template):
            self.reads = list(inspect.signature(template).parameters)
        elif isinstance(template, str | os.PathLike):
            self.reads = _fields(label, os.fspath(template))
        else:
            raise TypeError(f"{label} must be a path or a function, not {template!r}")
        for name in self.reads:
            if name not in parameters:
                raise ValueError(f"{label} reads {name!r}, not a parameter{hint(name, parameters)}")

    def path(self, arguments: Mapping[str, Any]) -> str:
        template, read = self._template, {name: arguments[name] for name in self.reads}
        try:
            made = template(**read) if callable(template) else os.fspath(template).format_map(read)
            text = os.fsdecode(made)
        except Exception as error:
            raise ValueError(f"{self.label} can't be made from {read}: {error!r}") from error
        if not text or "\0" in text:
            raise ValueError(f"{self.label} is {text!r}, which can't be a file's name")
        return text

    def output(self, arguments: Mapping[str, Any]) -> Path:
        path = Path(os.path.abspath(self.path(arguments)))
        special = os.path.exists(path) and not (path.is_file() or path.is_dir())
        if special or Path.cwd().is_relative_to(os.path.realpath(path)):
            raise ValueError(f"{self.label} is {path}, which an output must not replace")
        return path


def _fields(label: str, template: str) -> list[str]:
    try:
        parts = list(string.Formatter().parse(template))
    except ValueError as error:
        raise ValueError(f"{label}: {error}. Write a literal brace twice.") from None
    names = [re.split(r"[.\[]", field)[0] for _, field, _, _ in parts if field is not None]
    return names + [name for _, _, spec, _ in parts if spec for name in _fields(label, spec)]


class _Program(FunctionTask):
    """The step that runs in a worker. It takes each output's final path by name."""

    def __init__(self, recipe: Recipe, options: dict[str, Any], gpus: float) -> None:
        super().__init__(recipe.function, "command", options, cores=recipe.cpus, gpu_share=gpus)
        self._set_code(program := functools.partial(run, recipe))
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None)
            for name in (*recipe.unpassed, STDIN, AFTER)
        ]
        parameters = sorted([*self._parameters, *added], key=lambda parameter: parameter.kind)
        self._signature = inspect.Signature(parameters)
        self._function = program  # What is called; the user's function is watched.


class _Call(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    claim: Claim | None  # None if its paths depend on results that aren't known yet.
    stdin: str | None = None


class CommandTask(TaskBase):
    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        plain = FunctionTask(function, "command", {})
        functools.update_wrapper(self, function, updated=())
        self.name = plain.name
        self.takes_any_keyword = plain.takes_any_keyword
        self._function = function
        self._parameters = [parameter.name for parameter in plain.inputs]
        self._fixed: dict[str, Any] = {}
        self._runs: deque[Future] | None = None
        self._configure(options)

    def _configure(self, options: dict[str, Any]) -> None:
        self._options = options
        settings = {name: options.get(name, default) for name, default in _SETTINGS.items()}
        self._settings = settings
        shared = {name: value for name, value in options.items() if name not in _SETTINGS}
        recipe = self._recipe(settings)
        self.output_names = recipe.outputs
        self._place = FunctionTask(_place, "builtin", {})
        # Several outputs are picked by name from their tuple. A lone one is the whole value.
        self._place._kind = future_kind(self.name, recipe.outputs * (len(recipe.outputs) == 1))
        if shared.get("tolerance") is not None or shared.get("on") not in (None, "cpu"):
            raise ValueError(f"{self.name}: a command takes no tolerance or on; for GPUs, gpus=")
        if shared.get("verify") and not recipe.outputs:
            raise ValueError(f"{self.name}: verify compares output files, so it needs out=")
        readable = [name for name in self._parameters if name not in recipe.outputs]
        self._outputs = {
            name: _Pattern(f"{self.name}: out[{name!r}]", template, readable)
            for name, template in settings["out"].items()
        }
        stdin = f"{{{settings['stdin']}}}" if settings["stdin"] in readable else settings["stdin"]
        self._stdin = None if stdin is None else _Pattern(f"{self.name}: stdin", stdin, readable)
        patterns = [*self._outputs.values(), *([self._stdin] if self._stdin else [])]
        self._reads = {name for pattern in patterns for name in pattern.reads}
        program = _Program(recipe, shared, settings["gpus"])
        self._program = program.partial(**self._fixed, **dict.fromkeys(recipe.outputs))

    def _recipe(self, settings: dict[str, Any]) -> Recipe:
        out, env, cpus, gpus = (settings[name] for name in ("out", "env", "cpus", "gpus"))
        streams = settings["stdout"], settings["stderr"]
        if not isinstance(out, Mapping) or not all(str(name).isidentifier() for name in out):
            raise TypeError(f"{self.name}: out must be like {{'log': 'run.txt'}}, not {out!r}")
        for stream in streams:
            if stream is not None and stream not in out:
                problem = f"stdout and stderr name outputs, but out has no {stream!r}"
                raise ValueError(f"{self.name}: {problem}{hint(stream, out)}")
        unpassed = tuple(name for name in out if name not in self._parameters)
        for name in () if self.takes_any_keyword else set(unpassed).difference(streams):
            raise TypeError(f"{self.name} needs a parameter {name!r}, for that output's path")
        if not isinstance(cpus, numbers.Integral) or cpus < 1:
            raise ValueError(f"{self.name}: cpus must be an int from 1 up, not {cpus!r}")
        if not isinstance(gpus, int | float) or not 0 <= gpus < math.inf or (gpus > 1 and gpus % 1):
            raise ValueError(f"{self.name}: gpus must be a share up to 1, or whole, not {gpus!r}")
        if not isinstance(env, Mapping) or not all(isinstance(name, str) for name in env):
            raise TypeError(f"{self.name}: env must map names to values, not {env!r}")
        variables = {name: None if value is None else str(value) for name, value in env.items()}
        unpassed = () if self.takes_any_keyword else unpassed
        return Recipe(
            self._function, tuple(out), unpassed, *streams, variables, int(cpus), gpus > 0
        )

    @property
    def inputs(self) -> tuple[Input, ...]:
        hidden = (*self._outputs, STDIN, AFTER)
        return tuple(each for each in self._program.inputs if each.name not in hidden)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Future:
        return self._submit([self._plan(args, kwargs)])[0]

    def map(self, /, *args: Any, **kwargs: Any) -> FutureArray:
        return gather(self._submit(self._plan_map(args, kwargs)))

    def check_map(self, /, **kwargs: Any) -> None:
        """Raise what `map` would for these rows, but make no call."""
        claims.check([call.claim for call in self._plan_map((), kwargs) if call.claim])

    def noting(self, runs: deque[Future]) -> Self:
        """A copy that adds to `runs` a future for what each of its programs wrote and read."""
        other = copy.copy(self)
        other._runs = runs
        return other

    def _plan_map(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[_Call]:
        values: dict[Any, Any] = dict(enumerate(args)) | kwargs
        rows = {
            key: as_column(with_exact_integers(value), _copied) for key, value in values.items()
        }
        count = row_count(self.name, {describe_argument(key): rows[key] for key in rows})
        columns = [[values[key]] * count if rows[key] is None else rows[key] for key in rows]
        split = len(args)
        return [
            self._plan(row[:split], dict(zip(kwargs, row[split:], strict=True)))
            for row in zip(*columns, strict=True)
        ]

    def _refuse_outputs(self, given: Mapping[str, Any]) -> None:
        for name in given.keys() & self._outputs.keys():
            raise TypeError(f"{self.name}: {name!r} is an output; set its path with options(out=)")

    def _plan(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Call:
        self._refuse_outputs(kwargs)
        positional, named = self._program._with_fixed(args, self._fixed | kwargs)
        assert self._program._signature is not None
        try:
            bound = self._program._signature.bind(*positional, **named)
        except TypeError as error:
            raise TypeError(f"{self.name}: {error}") from None
        bound.apply_defaults()
        try:
            known = _rebuilt({name: bound.arguments[name] for name in self._reads}, _foreseen)
        except _Pending:
            return _Call(args, kwargs, None)
        paths = {name: pattern.output(known) for name, pattern in self._outputs.items()}
        stdin = self._stdin.path(known) if self._stdin else None
        return _Call(args, kwargs, Claim(self.name, paths), stdin)

    def _submit(self, calls: list[_Call]) -> list[Future]:
        intake = current_scope().intake
        staked = [call.claim for call in calls if call.claim]
        claims.stake(intake, staked)
        try:
            return [self._start(call, intake) for call in calls]
        except BaseException:
            claims.withdraw(intake, staked)
            raise

    def _start(self, call: _Call, intake: Intake) -> Future:
        if (claim := call.claim) is None:
            read = {name: self._fixed[name] for name in self._reads & self._fixed.keys()}
            return self._deferred(call.args, read | call.kwargs)
        added: dict[str, Any] = {name: str(path) for name, path in claim.paths.items()}
        if call.stdin is not None:
            added[STDIN] = call.stdin
        arguments = [call.args, call.kwargs, self._fixed]
        after, passed = claims.writers(intake, [arguments, call.stdin]), _futures_in(arguments)
        after += self._folder_makers(claim, intake, after + passed)
        claim.waits = not all(each.done() for each in after + passed)
        if after:
            added[AFTER] = after
        written = self._program(*call.args, **call.kwargs, **added)
        if self._runs is not None:
            self._runs.append(written)
        future = self._place(written, self.output_names, tuple(map(str, claim.paths.values())))
        claims.fulfil(intake, claim, future)
        if claim.paths:
            intake.sink.watch(future._ids(), functools.partial(_tidy, intake, claim), True)
        return future

    def _folder_makers(self, claim: Claim, intake: Intake, awaited: list[Any]) -> list[Future]:
        """The calls that will replace a folder which this one writes into."""
        folders = [path.parent for path in claim.paths.values()]
        makers = [maker for maker in claims.writers(intake, folders) if not maker.done()]
        for maker in makers if intake.sink.is_own_thread() else ():
            # What it waits for may be this very flow.
            if (its := claims.claim_behind(maker)) and its.waits and maker not in awaited:
                raise ValueError(
                    f"{self.name}: {its.task_name} has yet to replace the folder that this call "
                    "writes into. Write elsewhere, or pass that call's future to this one."
                )
        return makers

    @property
    def _deferred(self) -> FunctionTask:
        """A flow that makes the call once its arguments have values."""

        def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Future:
            return self(*args, **kwargs)

        call.__name__ = self.name
        return FunctionTask(call, "flow", {})

    def partial(self, /, **fixed: Any) -> Self:
        self._refuse_outputs(fixed)
        other = copy.copy(self)
        other._program = self._program.partial(**fixed)
        other._fixed = self._fixed | _rebuilt(fixed, lambda item: item)  # Paths are read later.
        return other

    def options(self, /, **overrides: Any) -> Self:
        other = copy.copy(self)
        other._configure(self._options | overrides)
        other._program._fixed |= {name: self._program._fixed[name] for name in self._fixed}
        return other

    __copy__ = FunctionTask.__copy__
    __reduce__ = FunctionTask.__reduce__


class _Pending(Exception):
    pass


def _foreseen(value: Any) -> Any:
    """For a command's future, the paths that it will have."""
    if isinstance(value, Future) and (claim := claims.claim_behind(value)):
        return claim.value
    if isinstance(value, Future | FutureArray):
        raise _Pending
    return value


def _rebuilt(value: Any, convert: Callable[[Any], Any]) -> Any:
    """A copy of nested lists, tuples and dicts, with each other item converted."""
    if type(value) in (list, tuple):
        return type(value)(_rebuilt(item, convert) for item in value)
    if type(value) is dict:
        return {key: _rebuilt(item, convert) for key, item in value.items()}
    return convert(value)


def _futures_in(value: Any) -> list[Any]:
    items: list[Any] = []
    _rebuilt(value, items.append)
    return [item for item in items if isinstance(item, Future | FutureArray)]


def _copied(value: Any) -> Any:
    return _rebuilt(value, lambda item: item if type(item) is FutureArray else copy.deepcopy(item))


def _place(written: outputs.Written, names: tuple[str, ...], finals: tuple[str, ...]) -> Any:
    paths = [Path(final) for final in finals]
    try:
        outputs.publish(written)
    finally:
        outputs.discard(paths)
    return record(names, paths)


def _tidy(intake: Intake, claim: Claim, _: int) -> None:
    if claim.failed:
        discard = functools.partial(outputs.discard, list(claim.paths.values()))
        if not claims.is_superseded(intake, claim):
            discard()
        intake.at_end.append(discard)  # If the run was cut short, its program may still be writing.
