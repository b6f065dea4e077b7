"""The types whose values can't change, and so need no freezing."""

import numpy as np

ATOMS = frozenset(
    {int, float, complex, bool, str, bytes, type(None)}
    | {np.dtype(code).type for code in "?bhilqBHILQefdFD"}
)
