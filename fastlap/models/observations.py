"""One column of data with its count weights: checked once, then read in chunks and never copied whole."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastlap import _checks
from fastlap._types import Array, Mask
from fastlap.bases.axes import Axis

CHUNK = 2**14  # with its temporaries, it stays in the L2 cache
# Beyond this, rounding error in the log-likelihood nears the differences that a sampler acts on.
MAX_TOTAL = 1e12


class Observations:
    """`total` counts them, from `low` to `high`. A row of weight zero is not there at all."""

    def __init__(self, x: ArrayLike, weights: ArrayLike | None = None) -> None:
        self._x = _column("x", x)
        self._weights = None if weights is None else _column("weights", weights)
        self.total = float(len(self._x))
        if self._weights is not None:
            _refuse_misaligned(x, weights)
            self.total = _total_weight(self._weights, len(self._x))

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


def tally(values: Array, counts: Array) -> tuple[Array, Array]:
    """The distinct values, ascending, and the total count of each."""
    distinct, index = np.unique(values, return_inverse=True)
    return distinct, np.bincount(index, counts).astype(np.float64)


def _column(name: str, value: ArrayLike) -> NDArray[Any]:
    array = _checks.numbers_in(name, value)
    if array.size == 0:
        raise ValueError(f"{name} is empty; pass at least two observations.")
    if array.ndim == 0 or array.shape[1:] not in ((), (1,)):
        raise ValueError(
            f"{name} must be one-dimensional, with shape (n,) or (n, 1), not {array.shape}. Pass one column at a time."
        )
    return array if array.ndim == 1 else array[:, 0]


def _refuse_misaligned(x: Any, weights: Any) -> None:
    """Rows are paired by position, which is not what two pandas objects with different labels mean."""
    indexes = [getattr(column, "index", None) for column in (x, weights)]
    if all(hasattr(index, "equals") for index in indexes) and not x.index.equals(weights.index):
        raise ValueError("x and weights have different pandas indexes. Align them, as with weights.loc[x.index].")


def _total_weight(weights: NDArray[Any], n: int) -> float:
    if len(weights) != n:
        raise ValueError(f"weights has {len(weights)} entries, but x has {n}. Give one weight for each value.")
    total = float(weights.sum(dtype=np.float64))
    if not (weights.min() >= 0 and math.isfinite(total)):
        _checks.refuse_non_finite("weights", weights)
        _checks.refuse_entries("weights", weights, weights < 0, "negative", "Weights are counts of observations.")
    if not 0 < total <= MAX_TOTAL:
        raise ValueError(
            f"weights sum to {total:g}. They are counts of observations, so scale them to sum to the sample size: "
            f"above zero, and at most {MAX_TOTAL:g}."
        )
    return total
