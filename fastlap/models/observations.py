"""One column of data with its count weights: checked once, then read in chunks and never copied whole."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from fastlap import _checks
from fastlap._types import Array, Mask
from fastlap.bases.axes import Axis
from fastlap.models.columns import column, require_length, shared_index, total_weight

CHUNK = 2**14  # with its temporaries, it stays in the L2 cache


class Observations:
    """`total` counts them, from `low` to `high`. A row of weight zero is not there at all."""

    def __init__(self, x: ArrayLike, weights: ArrayLike | None = None) -> None:
        self._x = column("x", x)
        if not len(self._x):
            raise ValueError("x is empty; pass at least two observations.")
        self._weights = None if weights is None else column("weights", weights)
        self.total = float(len(self._x))
        if self._weights is not None:
            shared_index(x=x, weights=weights)
            require_length("weights", self._weights, "x", len(self._x))
            self.total = total_weight(self._weights)

        extremes = np.array([(values.min(), values.max()) for values, _ in self.chunks()])
        if not np.isfinite(extremes).all():
            self._refuse(~np.isfinite(self._x), "NaN, missing or infinite", "Remove or replace them.")
        self.low, self.high = float(extremes.min()), float(extremes.max())
        if not math.isfinite(self.high - self.low):
            raise ValueError(f"x runs from {self.low} to {self.high}, a range that overflows. Rescale it.")

    def chunks(self) -> Iterator[tuple[Array, Array | None]]:
        for start in range(0, len(self._x), CHUNK):
            values = _checks.for_kernels(self._x[start : start + CHUNK])
            if self._weights is None:
                yield values, None
                continue
            weights = _checks.for_kernels(self._weights[start : start + CHUNK])
            if weights.all():
                yield values, weights
            elif weights.any():
                yield values[weights > 0], weights[weights > 0]

    def require_within(self, axis: Axis) -> None:
        if axis.outside(np.array([self.low, self.high])).any():
            fault = f"outside the bounds {(axis.low, axis.high)}"
            self._refuse(axis.outside(self._x.astype(np.float64)), fault, "Widen the bounds or remove those values.")

    def _refuse(self, bad: Mask, fault: str, remedy: str) -> None:
        _checks.refuse_entries("x", self._x, bad if self._weights is None else bad & (self._weights > 0), fault, remedy)
