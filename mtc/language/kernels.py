"""`mtc.kernel`: CUDA C++ as a task."""

from __future__ import annotations

import copy
import functools
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import CodeType, MappingProxyType
from typing import Any, NamedTuple, Self

import numpy as np

from mtc import compiler
from mtc.language.base import Input, TaskBase, as_column, hint, row_count, with_options
from mtc.language.frozen import Frozen
from mtc.language.future import OneValue, future_kind
from mtc.language.future_array import FutureArray, empty_outputs, submit_map
from mtc.language.intake import MOST_FORMS, Form
from mtc.language.kernel_arguments import Argument, ArrayArgument, Held, ScalarArgument
from mtc.language.kernel_definition import define
from mtc.language.scope import cached_scope, current_scope
from mtc.model.arrays import Arrays
from mtc.model.batch import Column, Constant
from mtc.model.captured import Captured
from mtc.model.kernel import ArrayShape, Kernel
from mtc.model.packing import pack
from mtc.model.task import Options, Task
from mtc.model.values import python_name

_NOTHING: Mapping[str, Any] = MappingProxyType({})


def kernel(
    source: str | os.PathLike[str] | Any,
    name: str | None = None,
    *,
    block: Any,
    grid: Any = 1,
    shared_bytes: Any = 0,
    out: Mapping[str, Any] = _NOTHING,
    inout: Iterable[str] = (),
    scratch: Mapping[str, Any] = _NOTHING,
    shapes: Mapping[str, Any] = _NOTHING,
    constants: Mapping[str, Any] = _NOTHING,
    flags: Sequence[str] = (),
    **options: Any,
) -> KernelTask:
    """Make a task of a `__global__` function, given as text, a `Path` or a `cupy.RawKernel`.

    `block`, `grid`, `shared_bytes` and every shape are an int, a tuple, or a function of the
    kernel's parameters, matched by name. The engine allocates and zeroes `out` and `scratch`
    parameters. `inout` parameters are copied, changed and returned.
    """
    program = compiler.describe(source, name, flags=flags, constants=constants)
    definition = define(program, block, grid, shared_bytes, out, inout, scratch, shapes)
    return KernelTask(definition, with_options(program.name, Options(), options))


class KernelTask(TaskBase):
    __slots__ = ("__call__",)  # Each task has a function of its own, written for its parameters.

    def __init__(self, definition: Kernel, options: Options) -> None:
        self.name = definition.program.name
        self.output_names = definition.output_names
        self.definition = definition
        given = [definition.parameters[number] for number in definition.given]
        self._arguments: dict[str, Argument] = {
            python_name(p.name): (ArrayArgument if p.pointer else ScalarArgument)(self.name, p)
            for p in given
        }
        self._defaults = {python_name(p.name): p.default for p in given if p.default is not None}
        self._fixed: dict[str, Any] = {}
        self._renames = any(python_name(p.name) != p.name for p in given)
        dtypes = [definition.parameters[number].dtype for number in definition.outputs]
        self._empty = empty_outputs(self.output_names, dtypes)
        self._kind = future_kind(self.name, self.output_names, True, "inout" in definition.roles)
        self._options = options
        rules = [formula.rule for formula in definition.formulas if callable(formula.rule)]
        # Copies with other options share these.
        self._frozen = Frozen(rules, functools.partial(_forms, definition, self._arguments))
        self._watches = bool(Captured(rules))
        self._codes: dict[tuple[str, ...], CodeType] = {}  # By the names that `partial` has fixed.
        self._namespace: dict[str, Any] = {
            "_mtc_cached_scope": cached_scope.get,
            "_mtc_current_scope": current_scope,
            "_mtc_kind": self._kind,
            "_mtc_check": functools.partial(_check_shapes, self.definition),
            "_mtc_OneValue": OneValue,
            **{f"_mtc_{each.__name__}": each for each in (type, isinstance, int, float, bool)},
            **{f"_mtc_take_{name}": argument.take for name, argument in self._arguments.items()},
        }
        self._write_call()

    def _source(self) -> str:
        free = [name for name in self._arguments if name not in self._fixed]
        parameters = [f"{n}=_mtc_optional[{n!r}]" if n in self._defaults else n for n in free]
        if self._fixed:
            parameters += ["*", *(f"{name}=_mtc_optional[{name!r}]" for name in self._fixed)]
        cells = []
        for name, argument in self._arguments.items():
            quick, slow = argument.quick_check(name), f"_mtc_take_{name}({name}, _mtc_intake)"
            cells.append(f"{quick} else {slow}," if quick else f"{slow},")
        return _CALL.format(
            parameters=", ".join(parameters),
            cells=" ".join(cells),
            named=", ".join(f"{name!r}: {name}" for name in self._arguments),
            check="_mtc_check(_mtc_row)" if self.definition.required else "",
            form="_mtc_form()" if self._watches else "_mtc_form",
        )

    def _write_call(self) -> None:
        if (fixed := tuple(self._fixed)) not in self._codes:
            self._codes[fixed] = _compiled(self._source())
        frozen, options = self._frozen, self._options
        namespace: dict[str, Any] = self._namespace | {
            "_mtc_optional": self._defaults | self._fixed,
            "_mtc_form": _watching(frozen, options) if self._watches else frozen.get().of(options),
        }
        exec(self._codes[fixed], namespace)
        call = namespace.pop("call")
        call.__name__ = call.__qualname__ = self.name
        self._call = call
        self._bind = namespace.pop("bind")
        self._bind.__qualname__ = f"{self.name}.map"
        self.__call__ = functools.partial(_call_renaming, call) if self._renames else call  # type: ignore[method-assign]

    @property
    def inputs(self) -> tuple[Input, ...]:
        optional = self._defaults.keys() | self._fixed.keys()
        given = (self.definition.parameters[number] for number in self.definition.given)
        return tuple(
            Input(p.name, p.dtype, p.pointer, python_name(p.name) not in optional) for p in given
        )

    def partial(self, /, **fixed: Any) -> Self:
        other = copy.copy(self)
        other._fixed = self._fixed | {
            name: self._arguments[name].fix(value) for name, value in self._named(fixed).items()
        }
        other._write_call()
        return other

    def options(self, /, **overrides: Any) -> Self:
        other = copy.copy(self)
        other._options = with_options(self.name, self._options, overrides)
        other._write_call()
        return other

    def _named(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        named = {python_name(name): value for name, value in arguments.items()}
        for name in named.keys() - self._arguments.keys():
            raise TypeError(f"{self.name} takes no argument {name!r}{hint(name, self._arguments)}")
        return named

    def map(self, /, *args: Any, **kwargs: Any) -> FutureArray:
        scope = current_scope()
        began = time.perf_counter()
        values = self._bind(*args, **self._named(kwargs))
        optional, intake = self._defaults | self._fixed, scope.intake
        rows = {
            name: as_column(value, self._arguments[name].row)
            for name, value in values.items()
            if value is not optional.get(name)
        }
        count = row_count(self.name, rows)
        held: list[Any] = []
        columns = [
            argument.repeated(values[name], count, intake, held)
            if rows.get(name) is None
            else argument.column(rows[name], intake, held)
            for name, argument in self._arguments.items()
        ]
        if count and self.definition.required:
            _check_shapes(self.definition, [_first_cell(column) for column in columns])
        form = self._frozen.get().of(self._options)
        intake.submit_seconds += time.perf_counter() - began
        return submit_map(scope, form.task, count, columns, form.keywords, self._kind, self._empty)

    def __reduce__(self) -> Any:
        if self._fixed:
            raise TypeError(f"{self.name}.partial(...) can't be pickled; only flows may call tasks")
        return KernelTask, (self.definition, self._options)


_CALL = """
def call({parameters}):
    _mtc_scope = _mtc_cached_scope()
    if not _mtc_scope.current:
        _mtc_scope = _mtc_current_scope()
    _mtc_intake = _mtc_scope.intake
    _mtc_row = ({cells})
    {check}
    return _mtc_scope.add({form}, _mtc_row, _mtc_kind)

def bind({parameters}):
    return {{{named}}}
"""


@functools.lru_cache(256)
def _compiled(source: str) -> CodeType:
    return compile(source, "<mtc call>", "exec")


def _call_renaming(call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return call(*args, **{python_name(name): value for name, value in kwargs.items()})


class _Forms(NamedTuple):
    """A kernel as it was packed, and its form for each set of options."""

    code: Any
    of: Callable[[Options], Form]


def _forms(definition: Kernel, arguments: Mapping[str, Argument], earlier: _Forms | None) -> _Forms:
    code = pack(definition, earlier=earlier and earlier.code)
    if earlier and code is earlier.code:
        return earlier
    program = definition.program
    task = Task(
        program.name,
        "kernel",
        program.digest,
        code.digest,
        code,
        stateful=program.stateful,
        rounds_freely=program.float_atomics,
        changes_argument="inout" in definition.roles,
        unfusable=program.unfusable,
    )
    names, builders = tuple(arguments), [argument.build for argument in arguments.values()]

    @functools.lru_cache(MOST_FORMS)
    def form(options: Options) -> Form:
        return Form(task._replace(options=options), names, builders)

    return _Forms(code, form)


def _watching(frozen: Frozen, options: Options) -> Callable[[], Form]:
    return lambda: frozen.get().of(options)


def _first_cell(column: Column) -> Any:
    values = column.values
    if column.refs is not None and column.refs[0] >= 0:
        return None
    if isinstance(values, Arrays):
        return values.shape(0), b""
    cell = values.value if isinstance(values, Constant) else values[0]
    return cell.item() if isinstance(cell, np.number) else cell


def _check_shapes(definition: Kernel, cells: Sequence[Any]) -> None:
    """Check `shapes` as far as the call's own values allow. The worker checks the rest."""
    known = {}
    for number, cell in zip(definition.given, cells, strict=True):
        if type(cell) is tuple:
            known[number] = ArrayShape(cell[0])
        elif definition.roles[number] == "scalar" and cell is not None and type(cell) is not Held:
            known[number] = cell
    for number, formula in definition.required.items():
        if number in known and all(read in known for read in formula.reads):
            required = formula.evaluate([known[read] for read in formula.reads])
            if error := definition.shape_error(number, known[number].shape, required):
                raise error
