"""The functions that compiled code may call outside itself."""

from __future__ import annotations

import re

ENTRY = "mtc_body"  # long long mtc_body(const long long* arguments); 0 unless it raised.
UNSEEDED, FIRST_ERROR = 1, 2  # Its other codes. The first is given by jit.h.

# For the arrays that one call makes. A GPU sets this much aside for every thread that it can hold.
ARENA_BYTES = 8192

# Those of the C library, by their number of arguments. On a GPU, the wrapper forwards them.
_UNARY = (
    "acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp10 exp2 expm1 floor "
    "lgamma log log10 log1p log2 logb rint round sin sinh sqrt tan tanh tgamma trunc"
)
_BINARY = "atan2 copysign fmax fmin fmod hypot nextafter pow remainder"
MATHS = dict.fromkeys(_UNARY.split(), 1) | dict.fromkeys(_BINARY.split(), 2)

# Those of Numba's library that jit.h supplies, with its names for them.
_RANDOM = ("get_np_random_state", "get_py_random_state", "rnd_init", "rnd_shuffle")
_SPECIAL = ("cpow", "frexp", "gamma", "ldexp", "nextafter")
_PLAIN = (*_RANDOM, *_SPECIAL, *(f"{name}f" for name in _SPECIAL), "attempt_nocopy_reshape")
SUPPLIED = {f"numba_{name}": f"mtc_{name}" for name in _PLAIN} | {
    "NRT_MemInfo_alloc": "mtc_allocate",
    "NRT_MemInfo_alloc_aligned": "mtc_allocate_aligned",
    "NRT_MemInfo_new_varsize_dtor": "mtc_allocate_list",
    "NRT_MemInfo_varsize_realloc": "mtc_resize_list",
    "NRT_Allocate": "mtc_allocate_bytes",
    "NRT_Free": "mtc_free_bytes",
}


def maths_function(symbol: str) -> tuple[str, bool] | None:
    """A C function's name for doubles, and whether the symbol is its version for floats."""
    if intrinsic := re.fullmatch(r"llvm\.(\w+)\.f(32|64)", symbol):
        return (intrinsic[1], intrinsic[2] == "32") if intrinsic[1] in MATHS else None
    if symbol in MATHS:
        return symbol, False
    return (symbol[:-1], True) if symbol.endswith("f") and symbol[:-1] in MATHS else None


def is_available(symbol: str) -> bool:
    return symbol.startswith("llvm.") or symbol in SUPPLIED or bool(maths_function(symbol))
