"""`np.random.default_rng(seed)` inside compiled code, with the very numbers that NumPy draws.

Numba has NumPy's distributions but can't make a generator. This is PCG64.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.cpython.unsafe import tuple as tuples
from numba.extending import intrinsic, overload, register_jitable

_GENERATOR = types.NumPyRandomGeneratorType("NumPyRandomGeneratorType")
_BITS = types.NumPyRandomBitGeneratorType("bit_generator")
_I32, _I64, _I128 = ir.IntType(32), ir.IntType(64), ir.IntType(128)
_STATE = ir.LiteralStructType([_I128, _I128, _I32, _I32])  # And whether half a word is left over.
_STATE_BYTES = 48
_MULTIPLIER = _I128(0x2360ED051FC65DA44385DF649FCCF645)
_LOW = 0xFFFFFFFF
_with_item: Any = tuples.tuple_setitem


def default_rng(seed: Any = None) -> np.random.Generator:
    return np.random.default_rng(seed)


@overload(default_rng)
def _default_rng(seed: Any = None) -> Any:
    if isinstance(seed, types.Integer):
        return lambda seed=None: _generator(_seed_words((seed,)))
    if isinstance(seed, types.UniTuple) and isinstance(seed.dtype, types.Integer):
        return lambda seed=None: _generator(_seed_words(seed))
    raise TypingError(
        "default_rng needs a seed, so that both runs of a call draw the same numbers: "
        "an int, or a tuple of ints of one type"
    )


# What follows is NumPy's SeedSequence, with its constants. Words have 32 bits.


@register_jitable
def _hash(word: int, constant: int, multiplier: int) -> tuple[int, int]:
    following = constant * multiplier & _LOW
    word = (word ^ constant) * following & _LOW
    return word ^ word >> 16, following


@register_jitable
def _mix_into(pool: Any, word: int, constant: int, skipped: int) -> Any:
    for index in range(4):
        if index != skipped:
            hashed, constant = _hash(word, constant, 0x931E8875)
            mixed = (0xCA01F9DD * pool[index] - 0x4973F715 * hashed) & _LOW
            pool = _with_item(pool, index, mixed ^ mixed >> 16)
    return pool, constant


@register_jitable
def _word(seeds: Any, wanted: int) -> int:
    """One word of the seeds laid end to end, or -1 after the last."""
    for seed in seeds:
        if seed < 0:
            raise ValueError("a seed can't be negative")
        high = np.int64(seed) >> 32 & _LOW
        if wanted == 0 or (wanted == 1 and high):
            return high if wanted else np.int64(seed) & _LOW  # type: ignore[return-value]
        wanted -= 2 if high else 1
    return -1


@register_jitable
def _seed_words(seeds: Any) -> Any:
    pool, constant = (0, 0, 0, 0), 0x43B0D7E5
    for index in range(4):
        word, constant = _hash(max(_word(seeds, index), 0), constant, 0x931E8875)
        pool = _with_item(pool, index, word)
    for index in range(4):
        pool, constant = _mix_into(pool, pool[index], constant, index)
    for index in range(4, 2 * len(seeds)):
        word = _word(seeds, index)
        if word >= 0:
            pool, constant = _mix_into(pool, word, constant, -1)
    words, constant = (0, 0, 0, 0), 0x8B51F9DD
    for index in range(4):
        low, constant = _hash(pool[2 * index % 4], constant, 0x58F38DED)
        high, constant = _hash(pool[(2 * index + 1) % 4], constant, 0x58F38DED)
        words = _with_item(words, index, high << 32 | low)
    return words


def _type_generator(typing_context: Any, words: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide = [builder.zext(word, _I128) for word in cgutils.unpack_tuple(builder, arguments[0])]
        start, sequence = (
            builder.or_(builder.shl(wide[i], _I128(64)), wide[i + 1]) for i in (0, 2)
        )
        increment = builder.or_(builder.shl(sequence, _I128(1)), _I128(1))
        position = builder.add(builder.mul(builder.add(increment, start), _MULTIPLIER), increment)
        memory = context.nrt.meminfo_alloc(builder, _I64(_STATE_BYTES))
        state = builder.bitcast(context.nrt.meminfo_data(builder, memory), _STATE.as_pointer())
        fields = [position, increment, _I32(0), _I32(0)]
        builder.store(cgutils.make_anonymous_struct(builder, fields), state)

        bits = cgutils.create_struct_proxy(_BITS)(context, builder)
        bits.state = bits.state_address = builder.ptrtoint(state, _I64)
        for name, (result, body) in _DRAWS.items():
            function = _define(builder.module, name, result, body)
            setattr(bits, f"fnptr_{name}", builder.ptrtoint(function, _I64))
        generator = cgutils.create_struct_proxy(_GENERATOR)(context, builder)
        generator.bit_generator, generator.meminfo = bits._getvalue(), memory
        return generator._getvalue()

    return _GENERATOR(words), build


_generator: Any = intrinsic(_type_generator)


def _define(module: Any, name: str, result: Any, body: Any) -> Any:
    function = cgutils.get_or_insert_function(
        module, ir.FunctionType(result, [_I64]), f"mtc_{name}"
    )
    if function.is_declaration:
        function.linkage = "internal"
        builder = ir.IRBuilder(function.append_basic_block())
        state = builder.inttoptr(function.args[0], _STATE.as_pointer())
        fields = [cgutils.gep_inbounds(builder, state, 0, index) for index in range(4)]
        builder.ret(body(builder, *fields))
    return function


def _next_uint64(builder: Any, position: Any, increment: Any, *_: Any) -> Any:
    state = builder.add(builder.mul(builder.load(position), _MULTIPLIER), builder.load(increment))
    builder.store(state, position)
    high = builder.trunc(builder.lshr(state, _I128(64)), _I64)
    folded, turn = builder.xor(high, builder.trunc(state, _I64)), builder.lshr(high, _I64(58))
    back = builder.and_(builder.neg(turn), _I64(63))
    return builder.or_(builder.lshr(folded, turn), builder.shl(folded, back))


def _next_uint32(builder: Any, position: Any, increment: Any, has_half: Any, half: Any) -> Any:
    with builder.if_then(cgutils.is_not_null(builder, builder.load(has_half))):
        builder.store(_I32(0), has_half)
        builder.ret(builder.load(half))
    word = _next_uint64(builder, position, increment)
    builder.store(_I32(1), has_half)
    builder.store(builder.trunc(builder.lshr(word, _I64(32)), _I32), half)
    return builder.trunc(word, _I32)


def _next_double(builder: Any, *fields: Any) -> Any:
    bits = builder.lshr(_next_uint64(builder, *fields), _I64(11))
    return builder.fmul(builder.uitofp(bits, ir.DoubleType()), ir.DoubleType()(2.0**-53))


_DRAWS = {
    "next_uint64": (_I64, _next_uint64),
    "next_uint32": (_I32, _next_uint32),
    "next_double": (ir.DoubleType(), _next_double),
}
