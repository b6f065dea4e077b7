"""cloudpickle, mended for things that scripts commonly hold and that it refuses or damages."""

from __future__ import annotations

import functools
import marshal
import operator
import sys
import typing
import weakref
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

import cloudpickle
import numpy as np

from mtc.model import classes, enums
from mtc.model.arrays import has_padding, with_blank_padding
from mtc.model.captured import goes_by_value
from mtc.model.cycles import Cycles

_REPEATABLE_MARSHAL = 2  # Later versions depend on reference counts.


class Pickler(cloudpickle.Pickler):
    @functools.cached_property
    def _cycles(self) -> Cycles:
        return Cycles()

    def reducer_override(self, value: Any) -> Any:
        if reduce := _REDUCERS.get(type(value)):
            return reduce(value)
        if isinstance(value, type | FunctionType):
            if (reduction := super().reducer_override(value)) is NotImplemented:
                return reduction
            if isinstance(value, FunctionType):
                return self._cycles.of_function(value, reduction)
            if goes_by_value(value):
                return self._cycles.of_class(value, classes.leaving(value, reduction))
            return reduction
        if enums.is_named_member(value) and goes_by_value(type(value)):
            return enums.member, (type(value), value._name_)  # A copied value may differ.
        return NotImplemented


def _code(bare: bytes, constants: tuple[Any, ...]) -> CodeType:
    return marshal.loads(bare).replace(co_consts=constants)


def _reduce_code(code: CodeType) -> Any:
    """cloudpickle may drop the file's name, which tracebacks and debuggers need."""
    # The constants go apart, since this version of marshal can't hold a slice.
    return _code, (marshal.dumps(code.replace(co_consts=()), _REPEATABLE_MARSHAL), code.co_consts)


def _reduce_array(array: Any) -> Any:
    """A read-only array would come back read-only, and equal ones may differ in their padding."""
    if has_padding(array.dtype) and not array.dtype.hasobject:
        return with_blank_padding(array).__reduce_ex__(5)
    return NotImplemented if array.flags.writeable else array.copy().__reduce_ex__(5)


def _reduce_vectorized(function: np.vectorize) -> Any:
    """Once called, it keeps ufuncs that have no name to be imported by."""
    return object.__new__, (np.vectorize,), vars(function) | {"_ufunc": {}}


def _reduce_cached_property(member: functools.cached_property[Any]) -> Any:
    """Under Python 3.11 it holds a lock."""
    return type(member), (member.func,), {"attrname": member.attrname}


def _reduce_weak_dict(mapping: Any) -> Any:
    """Every `functools.singledispatch` function has one. Other keys would vanish on arrival."""
    if not all(isinstance(key, type) for key in mapping):
        return NotImplemented
    return type(mapping), (), None, None, iter(list(mapping.items()))


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _reduce_cached(function: Any) -> Any:
    added = vars(function).keys() - {
        *functools.WRAPPER_ASSIGNMENTS,
        "__wrapped__",
        "cache_parameters",
    }
    attributes = {name: getattr(function, name) for name in sorted(added)}
    return _cached, (function.__wrapped__, function.cache_parameters()), attributes


def _unless_importable(reduce: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """For objects that pickle stores by name."""

    def reducer(value: Any) -> Any:
        module = sys.modules.get(value.__module__) if value.__module__ != "__main__" else None
        try:
            operator.attrgetter(value.__reduce__())(module)
        except AttributeError:
            return reduce(value)
        return NotImplemented

    return reducer


def _reduce_alias(alias: Any) -> Any:
    kind: Any = type(alias)
    make = functools.partial(kind, type_params=alias.__type_params__)
    return make, (alias.__name__, alias.__value__)


_BY_NAME: dict[Any, Callable[[Any], Any]] = {
    type(functools.cache(id)): _reduce_cached,
    typing.NewType: lambda new: (typing.NewType, (new.__name__, new.__supertype__)),
    typing.ParamSpec: lambda variable: (typing.ParamSpec, (variable.__name__,)),
    typing.TypeVarTuple: lambda variable: (typing.TypeVarTuple, (variable.__name__,)),
    getattr(typing, "TypeAliasType", None): _reduce_alias,  # What a `type` statement makes.
}
_REDUCERS: dict[Any, Callable[[Any], Any]] = {
    CodeType: _reduce_code,
    np.ndarray: _reduce_array,
    np.vectorize: _reduce_vectorized,
    functools.cached_property: _reduce_cached_property,
    weakref.WeakKeyDictionary: _reduce_weak_dict,
    **{kind: _unless_importable(reduce) for kind, reduce in _BY_NAME.items()},
}
