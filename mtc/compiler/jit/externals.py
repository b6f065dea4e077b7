"""The functions that compiled code may call outside itself."""

from __future__ import annotations

import re

ENTRY = "mtc_body"  # long long mtc_body(const long long* arguments); 0 unless it raised.
UNSEEDED, FIRST_ERROR = 1, 2  # Its other codes. The first is given by jit.h.

# Those of the C library, by their number of arguments. On a GPU, the wrapper forwards them.
MATHS = dict.fromkeys(
    "acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp10 exp2 expm1 floor "
    "lgamma log log10 log1p log2 logb rint round sin sinh sqrt tan tanh tgamma trunc".split(),
    1,
) | dict.fromkeys("atan2 copysign fmax fmin fmod hypot nextafter pow remainder".split(), 2)

# Those of Numba's library, which jit.h supplies with "mtc_" in place of "numba_".
_RANDOM = ("get_np_random_state", "get_py_random_state", "rnd_init", "rnd_shuffle")
_SPECIAL = ("cpow", "frexp", "gamma", "ldexp", "nextafter")
SUPPLIED = frozenset(
    f"numba_{name}" for name in (*_RANDOM, *_SPECIAL, *(f"{name}f" for name in _SPECIAL))
)


def maths_function(symbol: str) -> tuple[str, bool] | None:
    """A C function's name for doubles, and whether the symbol is its version for floats."""
    if intrinsic := re.fullmatch(r"llvm\.(\w+)\.f(32|64)", symbol):
        return (intrinsic[1], intrinsic[2] == "32") if intrinsic[1] in MATHS else None
    if symbol in MATHS:
        return symbol, False
    return (symbol[:-1], True) if symbol.endswith("f") and symbol[:-1] in MATHS else None


def is_available(symbol: str) -> bool:
    return symbol.startswith("llvm.") or symbol in SUPPLIED or bool(maths_function(symbol))
