"""Has Numba compile a function, and makes one self-contained LLVM module of the result."""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import binding as llvm
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.errors import NumbaDebugInfoWarning, NumbaError, UnsupportedBytecodeError
from numba.np.arrayobj import populate_array
from numba.np.numpy_support import as_dtype

from mtc.compiler.jit import complaints, externals, modules
from mtc.compiler.jit.annotations import Signature
from mtc.compiler.jit.helpers import Copies
from mtc.model.errors import CompileError
from mtc.model.values import OUTPUT_MASK

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_MIXER = 16_777_619
_MOST_GUESSES = 40
_MOST_GUESSED_AXES = 4
# In place of Numba's atomic counting: a call's arrays are its own, and free once the count is 0.
# Volatile, since LLVM doesn't know that the allocator reads the count, and would drop stores.
_COUNTER = """
define void @NRT_{}(ptr %block) {{
  %none = icmp eq ptr %block, null
  br i1 %none, label %done, label %count
count:
  %before = load volatile i64, ptr %block
  %after = add i64 %before, {}
  store volatile i64 %after, ptr %block
  br label %done
done:
  ret void
}}
"""
_COUNTING = _COUNTER.format("incref", 1) + _COUNTER.format("decref", -1)


class Lowered(NamedTuple):
    text: str
    ranks: tuple[int, ...]  # Of each input; 0 for a scalar.
    outputs: dict[str, str]  # Names and dtypes.
    externals: tuple[str, ...]
    errors: dict[int, bytes]  # Pickled: the class, its arguments and its place.


def lower(function: Any, signature: Signature) -> Lowered:
    with _portable():
        copies = Copies(with_lines=False)
        ranks, compiled = _compile(function, copies, signature)
        outputs = _outputs(function, compiled.signature.return_type, signature)
        _refuse_addresses(copies)
        module = _module(compiled, list(outputs.values()))
        if refused := complaints.refused_symbols(module):
            copies = Copies(with_lines=True)
            compiled = copies.dispatcher(function).get_compile_result(compiled.signature)
            text = str(_module(compiled, list(outputs.values())))
            functions = [each.py_func for each in copies.dispatchers.values()]
            raise complaints.about_symbols(functions, refused, text)
    for name in externals.SUPPLIED.keys() & modules.undefined(module):
        module.get_function(name).name = externals.SUPPLIED[name]
    text = str(module)
    dtypes = {name: dtype.str for name, dtype in outputs.items()}
    errors = _errors(compiled.library.get_llvm_str())
    return Lowered(text, ranks, dtypes, tuple(modules.undefined(module)), errors)


@contextlib.contextmanager
def _portable() -> Iterator[None]:
    """Workers vectorise for their own devices. Numba's settings are global, as its lock is."""
    wanted = {"LOOP_VECTORIZE": 0, "SLP_VECTORIZE": 0, "DISABLE_JIT": 0, "BOUNDSCHECK": None}
    with global_compiler_lock, warnings.catch_warnings():
        warnings.simplefilter("ignore", NumbaDebugInfoWarning)
        before = {name: getattr(numba.config, name) for name in wanted}
        vars(numba.config).update(wanted)
        try:
            yield
        finally:
            vars(numba.config).update(before)


def _compile(function: Any, copies: Copies, signature: Signature) -> tuple[tuple[int, ...], Any]:
    """Where annotations leave it open, arrays get the fewest axes with which the code compiles."""
    failures: list[Exception] = []
    elements = [numba.from_dtype(each.parameter.dtype) for each in signature.inputs]
    guesses = _guesses([each.rank for each in signature.inputs])
    for ranks in itertools.islice(guesses, _MOST_GUESSES):
        arguments = tuple(
            types.Array(element, rank, "C", readonly=True) if rank else element
            for element, rank in zip(elements, ranks, strict=True)
        )
        try:
            dispatcher = copies.dispatcher(function)
            dispatcher.compile(arguments)
            return ranks, dispatcher.overloads[arguments]
        except (NumbaError, UnsupportedBytecodeError, NotImplementedError) as error:
            failures.append(error)
    functions = [each.py_func for each in copies.dispatchers.values()]
    raise complaints.about_numba(functions, failures) from None


def _guesses(ranks: Sequence[int | None]) -> Iterator[tuple[int, ...]]:
    unknown = [index for index, rank in enumerate(ranks) if rank is None]
    for extra in range((_MOST_GUESSED_AXES - 1) * len(unknown) + 1):
        for raised in itertools.combinations_with_replacement(unknown, extra):
            if all(raised.count(index) < _MOST_GUESSED_AXES for index in raised):
                yield tuple(1 + raised.count(i) if r is None else r for i, r in enumerate(ranks))


def _outputs(function: Any, returned: Any, signature: Signature) -> dict[str, np.dtype[Any]]:
    def refusal(problem: str) -> CompileError:
        return complaints.about_returning(function, f"it returns {returned}, but {problem}")

    several = isinstance(returned, types.BaseTuple)
    items = [types.unliteral(item) for item in (returned if several else [returned])]
    if not all(isinstance(item, types.Number | types.Boolean) for item in items):
        raise refusal("every path must return a number or a tuple of numbers")
    if several and not 2 <= len(items) <= OUTPUT_MASK:
        raise refusal(f"a tuple must have 2 to {OUTPUT_MASK} items")
    if len(signature.returns) not in (0, len(items)):
        raise refusal(f"its annotation has {len(signature.returns)} items")
    dtypes = []
    for found, wanted in itertools.zip_longest(map(as_dtype, items), signature.returns):
        whole = wanted is not None and {found.kind, wanted.kind} <= set("iu")
        if not (wanted is None or whole or np.can_cast(found, wanted, "same_kind")):
            raise refusal(f"its annotation says {wanted}")
        dtypes.append(found if wanted is None else wanted)
    numbered = [f"result_{index}" for index in range(len(items))] if several else ["result"]
    return dict(zip(getattr(returned, "fields", numbered), dtypes, strict=True))


def _refuse_addresses(copies: Copies) -> None:
    """Helpers come first, since their callers inherit what they refer to."""
    for dispatcher in reversed(copies.dispatchers.values()):
        if any(each.library.has_dynamic_globals for each in dispatcher.overloads.values()):
            raise complaints.about_addresses(dispatcher.py_func)


def _module(compiled: Any, outputs: list[np.dtype[Any]]) -> Any:
    module = llvm.parse_assembly(compiled.library.get_llvm_str())
    stubs = ""
    for function in module.functions:
        if function.name.startswith("__excinfo_unwrap"):  # It would make Python objects.
            function.linkage = "linkonce_any"
            stubs += f"define ptr @{function.name}(ptr %values) {{ ret ptr null }}\n"
    for text in (_COUNTING + stubs, str(_entry(compiled, outputs))):
        other = llvm.parse_assembly(text)
        other.triple, other.data_layout = module.triple, module.data_layout
        module.link_in(other)
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and not symbol.name.startswith((externals.ENTRY, "llvm.")):
            symbol.linkage = "internal"
    modules.optimise(module, modules.machine(module.triple), loops=False)
    return module


def _entry(compiled: Any, outputs: list[np.dtype[Any]]) -> Any:
    """Its words are the addresses of the inputs and outputs, and then the arrays' lengths."""
    context, signature = compiled.target_context, compiled.signature
    module = context.create_module("entry")
    entry = ir.Function(module, ir.FunctionType(_I64, [_I64.as_pointer()]), externals.ENTRY)
    builder = ir.IRBuilder(entry.append_basic_block())
    words = (builder.load(builder.gep(entry.args[0], [_I64(n)])) for n in itertools.count())

    def pointer(kind: Any) -> Any:
        return builder.inttoptr(next(words), context.get_data_type(kind).as_pointer())

    stored = [numba.from_dtype(dtype) for dtype in outputs]
    sources = [pointer(getattr(kind, "dtype", kind)) for kind in signature.args]
    targets = [pointer(kind) for kind in stored]
    arguments = [
        _array(context, builder, kind, source, list(itertools.islice(words, kind.ndim)))
        if isinstance(kind, types.Array)
        else context.unpack_value(builder, kind, source)
        for kind, source in zip(signature.args, sources, strict=True)
    ]
    status, value = context.call_internal_no_propagate(
        builder, compiled.fndesc, signature, arguments
    )
    with cgutils.if_unlikely(builder, status.is_error):
        builder.ret(_error_code(builder, status))
    returned = signature.return_type
    items = [(value, returned)]
    if isinstance(returned, types.BaseTuple):
        items = list(zip(cgutils.unpack_tuple(builder, value), signature.return_type, strict=True))
    for (item, kind), wanted, target in zip(items, stored, targets, strict=True):
        context.pack_value(builder, wanted, context.cast(builder, item, kind, wanted), target)
    builder.ret(_I64(0))
    return module


def _array(context: Any, builder: Any, kind: Any, data: Any, shape: list[Any]) -> Any:
    itemsize = _I64(as_dtype(kind.dtype).itemsize)
    strides = list(itertools.accumulate(shape[:0:-1], builder.mul, initial=itemsize))[::-1]
    array = context.make_array(kind)(context, builder)
    populate_array(array, data, shape, strides, itemsize, meminfo=None)
    return array._getvalue()


def _error_code(builder: Any, status: Any) -> Any:
    """Numba pickles each exception as it compiles. A hash of that pickle names it."""
    with builder.if_then(builder.not_(status.is_user_exc)):
        builder.ret(_I64(externals.FIRST_ERROR))
    data, size = cgutils.unpack_tuple(builder, builder.load(status.excinfoptr), 2)
    total = cgutils.alloca_once_value(builder, _I32(0))
    with cgutils.for_range(builder, size) as loop:
        byte = builder.zext(builder.load(builder.gep(data, [loop.index])), _I32)
        builder.store(builder.add(builder.mul(builder.load(total), _I32(_MIXER)), byte), total)
    return builder.add(builder.zext(builder.load(total), _I64), _I64(externals.FIRST_ERROR))


def _errors(text: str) -> dict[int, bytes]:
    found = re.findall(r'(?m)^@"?\.const\.pickledata\.(?!\S*sha1)\S+ = .*? c"([^"]*)"', text)
    pickles = [re.sub(rb"\\(\\|..)", _unescape, each.encode()) for each in found]
    return {_hash(data) + externals.FIRST_ERROR: data for data in pickles}


def _hash(data: bytes) -> int:
    return functools.reduce(lambda total, byte: (total * _MIXER + byte) % 2**32, data, 0)


def _unescape(escape: re.Match[bytes]) -> bytes:
    return b"\\" if escape[1] == b"\\" else bytes.fromhex(escape[1].decode())
