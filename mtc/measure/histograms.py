"""Distributions of durations, in memory that doesn't grow with their number."""

from __future__ import annotations

import numpy as np

from mtc.model.indexing import Array, Ints

_SHORTEST = 1e-11  # Anything below counts as no time.
_BINS_PER_DOUBLING = 48  # A quantile is off by 0.7% at most.
_BINS = 64 * _BINS_PER_DOUBLING


class Histograms:
    """Many numbered series of weighted durations. Only the bins in use are stored."""

    def __init__(self) -> None:
        self._keys: Ints = np.empty(0, np.int64)  # series * _BINS + bin, sorted.
        self._weights: Array = np.empty(0)

    def add(self, series: Ints, seconds: Array, weights: Array) -> None:
        doublings = np.log2(np.fmax(seconds / _SHORTEST, 1))
        bins = np.minimum(np.rint(doublings * _BINS_PER_DOUBLING), _BINS - 1).astype(np.int64)
        keys, which = np.unique(series * _BINS + bins, return_inverse=True)
        places = self._keys.searchsorted(keys)
        new = self._keys.searchsorted(keys, "right") == places
        if new.any():
            self._keys = np.insert(self._keys, places[new], keys[new])
            self._weights = np.insert(self._weights, places[new], 0)
            places = self._keys.searchsorted(keys)
        self._weights[places] += np.bincount(which, weights)

    def quantiles(self, groups: Ints, share: float) -> dict[int, float]:
        """The duration below which this share lies, for each group of series that has any.

        Series `s` belongs to `groups[s]`.
        """
        if not len(self._keys):
            return {}
        series, bins = np.divmod(self._keys, _BINS)
        keys = groups[series] * _BINS + bins
        order = keys.argsort(kind="stable")
        owners, bins = np.divmod(keys[order], _BINS)
        present, firsts, counts = np.unique(owners, return_index=True, return_counts=True)
        lasts = firsts + counts - 1
        reached = self._weights[order].cumsum()
        before = np.where(firsts > 0, reached[firsts - 1], 0)
        wanted = before + share * (reached[lasts] - before)
        found = bins[reached.searchsorted(wanted).clip(firsts, lasts)]
        seconds = np.where(found > 0, _SHORTEST * 2 ** (found / _BINS_PER_DOUBLING), 0)
        return dict(zip(present.tolist(), seconds.tolist(), strict=True))
