"""`mtc.jit`: a numeric Python function as a kernel."""

from __future__ import annotations

import copy
import functools
import types
from collections.abc import Callable, Iterator
from typing import Any, Self, overload

from mtc.compiler.jit.annotations import Signature, read_signature
from mtc.compiler.jit.description import describe
from mtc.compiler.jit.references import Contents, helper_of
from mtc.language.base import Input, TaskBase, with_options
from mtc.language.frozen import Frozen
from mtc.language.future import Future
from mtc.language.future_array import FutureArray
from mtc.language.kernels import KernelTask
from mtc.model.kernel import Kernel
from mtc.model.task import Options


@overload
def jit(function: Callable[..., Any], /, **options: Any) -> JitTask: ...
@overload
def jit(**options: Any) -> Callable[[Callable[..., Any]], JitTask]: ...
def jit(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a task of a numeric Python function, compiled for the GPU or the CPU.

    Annotate each parameter as a number (`float` and `int` are 64-bit) or an array. The function
    may read arrays, call helpers and draw seeded random numbers. It returns a number or a tuple.
    """
    if function is None:
        return functools.partial(jit, **options)
    if (plain := helper_of(function)) is None:
        raise TypeError(f"mtc.jit takes a Python function of your own, not {function!r}")
    return JitTask(plain, with_options(plain.__name__, Options(), options))


def _compile(
    function: types.FunctionType, signature: Signature, earlier: KernelTask | None
) -> KernelTask:
    definition = describe(function, signature)
    if earlier and earlier.definition.program.digest == definition.program.digest:
        return earlier
    return KernelTask(definition, Options())


class _WithHelpers:
    """Looks each time, since helpers may change, and may be tasks or live in other modules."""

    def __init__(self, function: types.FunctionType) -> None:
        self._function = function

    def __iter__(self) -> Iterator[types.FunctionType]:
        return iter(Contents(self._function).functions)


class JitTask(TaskBase):
    """It is compiled at its first use, since its helpers may be defined after it."""

    def __init__(self, function: types.FunctionType, options: Options) -> None:
        self.name, self.__doc__ = function.__name__, function.__doc__
        self.py_func = self.__wrapped__ = function  # Numba has the same name for it.
        self._signature = read_signature(function)
        self._options = options
        self._bound: KernelTask | None = None  # Holds what `partial` captured.
        # Copies with other options or fixed arguments share this.
        self._frozen = Frozen(
            _WithHelpers(function), functools.partial(_compile, function, self._signature)
        )
        self._derived: tuple[KernelTask, KernelTask] | None = None

    def kernel(self) -> KernelTask:
        """The function as it is now, compiled."""
        plain = self._frozen.get()
        if self._derived is None or self._derived[0] is not plain:
            own = copy.copy(plain)
            own._options, own._fixed = self._options, self._bound._fixed if self._bound else {}
            own._write_call()
            self._derived = plain, own
        return self._derived[1]

    @property
    def definition(self) -> Kernel:
        return self.kernel().definition

    @property
    def output_names(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.kernel().output_names

    @property
    def inputs(self) -> tuple[Input, ...]:
        fixed = self._bound._fixed if self._bound else {}
        return tuple(
            Input(p.name, p.dtype, p.pointer, p.default is None and p.name not in fixed)
            for p, _ in self._signature.inputs
        )

    def __call__(self, /, *args: Any, **kwargs: Any) -> Future:
        return self.kernel()._call(*args, **kwargs)

    def map(self, /, *args: Any, **kwargs: Any) -> FutureArray:
        return self.kernel().map(*args, **kwargs)

    def partial(self, /, **fixed: Any) -> Self:
        other = copy.copy(self)
        other._bound = self.kernel().partial(**fixed)
        return other

    def options(self, /, **overrides: Any) -> Self:
        other = copy.copy(self)
        other._options = with_options(self.name, self._options, overrides)
        return other

    def __copy__(self) -> Self:
        other = super().__copy__()
        other._derived = None
        return other

    def __reduce__(self) -> Any:
        if self._bound:
            raise TypeError(f"{self.name}.partial(...) can't be pickled; only flows may call tasks")
        return JitTask, (self.py_func, self._options)
