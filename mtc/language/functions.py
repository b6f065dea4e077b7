"""`mtc.task` and `mtc.flow`: Python callables as tasks."""

from __future__ import annotations

import copy
import functools
import inspect
import os
import sys
import time
from collections.abc import Callable
from typing import Any, Self, overload

from mtc.language.base import (
    Input,
    TaskBase,
    as_column,
    hint,
    row_count,
    with_exact_integers,
    with_options,
)
from mtc.language.frozen import Frozen, Pauses
from mtc.language.function_arguments import Capture, build, describe_argument
from mtc.language.future import Future, OneValue, future_kind
from mtc.language.future_array import FutureArray, submit_map
from mtc.language.intake import MOST_FORMS, Form
from mtc.language.scope import cached_scope, current_scope
from mtc.model.atoms import ATOMS, plain
from mtc.model.packing import Link, pack
from mtc.model.task import Family, Function, Task
from mtc.node.context import PerWorker

_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)

Decorator = Callable[[Callable[..., Any]], "FunctionTask"]


@overload
def task(function: Callable[..., Any], /, **options: Any) -> FunctionTask: ...
@overload
def task(**options: Any) -> Decorator: ...
def task(
    function: Callable[..., Any] | None = None,
    /,
    *,
    gpu: bool = False,
    capture: bool = False,
    **options: Any,
) -> FunctionTask | Decorator:
    """Make a task of a Python callable, to run in a worker.

    With `gpu`, it runs on a GPU's stream and its arrays arrive on the device. With `capture` as
    well, it is recorded as a CUDA graph and replayed.
    """
    if capture and not gpu:
        raise ValueError("capture=True records a GPU function, so it needs gpu=True too")
    family: Family = "gpu function" if gpu else "function"
    define = functools.partial(FunctionTask, family=family, options=options, capture=capture)
    return define if function is None else define(function)


@overload
def flow(function: Callable[..., Any], /, **options: Any) -> FunctionTask: ...
@overload
def flow(**options: Any) -> Decorator: ...
def flow(function: Callable[..., Any] | None = None, /, **options: Any) -> FunctionTask | Decorator:
    """Make a task that runs in the script's process once its arguments have values.

    It may call tasks, and return their futures.
    """
    define = functools.partial(FunctionTask, family="flow", options=options)
    return define if function is None else define(function)


def per_worker(load: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """An argument that each worker builds once, as `load(*args, **kwargs)`, and keeps."""
    if not callable(load):
        raise TypeError(f"per_worker needs a function that builds the object, not {load!r}")
    return PerWorker(pack((load, args, kwargs)))


class FunctionTask(TaskBase):
    def __init__(
        self,
        function: Callable[..., Any],
        family: Family,
        options: dict[str, Any],
        capture: bool = False,
        **resources: Any,
    ) -> None:
        """`resources` are further fields of the `Task`."""
        if not callable(function) or isinstance(function, TaskBase):
            raise TypeError(f"A task is made from a plain callable, not {function!r}")
        if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
            raise TypeError(f"{function!r} must return its result: a task can't yield or await")
        functools.update_wrapper(self, function, updated=())
        named = function.func if isinstance(function, functools.partial) else function
        self.name = plain(getattr(named, "__name__", type(named).__name__))
        code = getattr(named, "__code__", None)
        identity = f"{self.name} {code.co_filename}:{code.co_firstlineno}" if code else self.name
        self._function = function
        self._replays = capture
        self._template = Task(self.name, family, identity, "", function, **resources)
        self._capture = Capture(self.name, by_reference=family in ("flow", "builtin"))
        self._kind = future_kind(self.name)
        self._fixed: dict[str, Any] = {}
        self._set_options(options)
        self._set_code(function)

    def _set_code(self, code: Callable[..., Any]) -> None:
        """Copies with other options share it, so it is packed once."""
        in_driver = self._template.family in ("flow", "builtin")
        freeze = functools.partial(
            _freeze, self._template._replace(code=code), self._replays, in_driver
        )
        self._frozen = Frozen([] if in_driver else [self._function], freeze)

    def _set_options(self, overrides: dict[str, Any]) -> None:
        family = self._template.family
        options = with_options(self.name, self._template.options, overrides)
        if family == "flow" and (options.verify or options.timeout or options.on):
            raise ValueError(
                f"{self.name}: a flow runs in the script, without verify, timeout or on"
            )
        if options.on == "gpu" and family != "gpu function":
            raise ValueError(f"{self.name}: on='gpu' is for kernels and for gpu=True functions")
        self._template = self._template._replace(options=options)

    @functools.cached_property
    def _signature(self) -> inspect.Signature | None:
        return _signature_of(self._function, follow_wrapped=True)

    @property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(self._signature.parameters.values()) if self._signature else []

    @property
    def is_flow(self) -> bool:
        return self._template.family == "flow"

    @property
    def takes_any_keyword(self) -> bool:  # type: ignore[override]
        return not self._signature or any(p.kind == p.VAR_KEYWORD for p in self._parameters)

    @property
    def inputs(self) -> tuple[Input, ...]:
        return tuple(
            Input(
                p.name,
                None,
                False,
                p.default is p.empty and p.name not in self._fixed,
                _text_of(p.annotation),
            )
            for p in self._parameters
            if p.kind in _BY_NAME
        )

    def _with_fixed(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Positional arguments fill the parameters that `partial` has left."""
        before, after = self._free_positions
        if before is not None and len(args) > before:
            extra = args[before:]
            if len(extra) > len(after) or not kwargs.keys().isdisjoint(after[: len(extra)]):
                raise TypeError(f"{self.name} got too many positional arguments")
            args, kwargs = args[:before], dict(zip(after, extra, strict=False)) | kwargs
        return args, self._fixed | kwargs

    def _form(self, positional: int, keywords: tuple[str, ...]) -> Form:
        task, forms = self._frozen.get()
        directory, options = os.getcwd(), self._template.options
        if (form := forms.get((positional, keywords, directory, options))) is None:
            try:
                # A decorator may supply arguments itself, so its own signature is what counts.
                if signature := _signature_of(self._function, follow_wrapped=False):
                    signature.bind(*range(positional), **dict.fromkeys(keywords))
            except TypeError as error:
                raise TypeError(f"{self.name}: {error}") from None
            builders = [build] * (positional + len(keywords))
            names = tuple(map(plain, keywords))
            form = Form(task._replace(directory=directory, options=options), names, builders)
            if len(forms) >= MOST_FORMS:
                forms.clear()
            forms[positional, keywords, directory, options] = form
        return form

    def __call__(self, /, *args: Any, **kwargs: Any) -> Future:
        scope = cached_scope.get()
        if not scope.current:
            scope = current_scope()
        if self._fixed:
            args, kwargs = self._with_fixed(args, kwargs)
        form = self._form(len(args), tuple(kwargs))
        values = (*args, *kwargs.values()) if kwargs else args
        if ATOMS.issuperset(map(type, values)):
            return scope.add(form, values, self._kind)
        intake, row = scope.intake, []
        for key, value in zip((*range(len(args)), *kwargs), values, strict=True):
            if isinstance(value, OneValue) and value._intake is intake:
                row.append(Link(value._ref))
            else:
                row.append(
                    value if type(value) in ATOMS else self._capture.cell(value, key, intake)
                )
        return scope.add(form, tuple(row), self._kind)

    def map(self, /, *args: Any, **kwargs: Any) -> FutureArray:
        scope = current_scope()
        began = time.perf_counter()
        Pauses.count += 1
        if self._fixed:
            args, kwargs = self._with_fixed(args, kwargs)
        form = self._form(len(args), tuple(kwargs))
        values: dict[Any, Any] = dict(enumerate(args)) | kwargs
        rows = {
            key: as_column(with_exact_integers(value), functools.partial(self._capture.row, key))
            for key, value in values.items()
        }
        count = row_count(self.name, {describe_argument(key): rows[key] for key in rows})
        columns = [
            self._capture.repeated(values[key], key, count, scope.intake)
            if column is None
            else self._capture.column(column, key, scope.intake)
            for key, column in rows.items()
        ]
        scope.intake.submit_seconds += time.perf_counter() - began
        return submit_map(scope, form.task, count, columns, form.keywords, self._kind)

    def partial(self, /, **fixed: Any) -> Self:
        names = [parameter.name for parameter in self.inputs]
        for name in () if self.takes_any_keyword else fixed.keys() - names:
            raise TypeError(f"{self.name} takes no argument {name!r}{hint(name, names)}")
        other = copy.copy(self)
        other._fixed = self._fixed | {k: self._capture.fix(v, k) for k, v in fixed.items()}
        ordered = [p.name for p in self._parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        before = next((at for at, name in enumerate(ordered) if name in other._fixed), None)
        other._free_positions = before, [n for n in ordered[before:] if n not in other._fixed]
        return other

    _free_positions: tuple[int | None, list[str]]

    def options(self, /, **overrides: Any) -> Self:
        other = copy.copy(self)
        other._set_options(overrides)
        return other

    def __reduce__(self) -> Any:
        return _Absent, (self.name,)


def _text_of(annotation: Any) -> str:
    if annotation is inspect.Parameter.empty:
        return ""
    return annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)


def _signature_of(function: Callable[..., Any], follow_wrapped: bool) -> inspect.Signature | None:
    try:
        return inspect.signature(function, follow_wrapped=follow_wrapped)
    except ValueError:  # Some built-in functions have none.
        return None


class _Absent:
    """What a worker gets in place of a task that a function refers to."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise RuntimeError(
            f"The task {self._name} was used inside another task. Only the script and functions "
            "marked @mtc.flow may call tasks; or call the plain function instead."
        )

    map = partial = options = __call__


def _freeze(
    template: Task, replays: bool, in_driver: bool, earlier: tuple[Task, dict[Any, Form]] | None
) -> tuple[Task, dict[Any, Form]]:
    """The task with its function as it is now, and a table for its forms."""
    if in_driver:
        return template, {}
    before = earlier[0].code.packed if earlier else None
    try:
        packed = pack(template.code, earlier=before, shared=True)
    except Exception as error:
        raise TypeError(
            f"{template.name} can't be pickled for the workers: {error}. Create such objects "
            "inside the function, or pass them with mtc.per_worker."
        ) from error
    if earlier and packed is before:
        return earlier
    code = Function(packed, tuple(map(os.path.abspath, sys.path)), replays)
    return template._replace(code=code, key=f"{packed.digest}{'+' * replays}"), {}
