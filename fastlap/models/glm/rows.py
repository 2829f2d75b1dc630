"""The model's one copy of X, in the blocks that the compiled likelihood reads."""

import numpy as np
from numpy.typing import NDArray

from fastlap._core.regression import ROWS_PER_BLOCK, empty_blocks, pack
from fastlap._types import Array, Indices
from fastlap.models.blocks import fill

SAMPLE_ROWS = 64
CHUNK_ENTRIES = 2**21  # of X, cast and packed at a time
# A column this many times further from zero than it is wide is centred, or its Gram matrix would lose the digits.
FAR = 30


class Rows:
    """X at the rows `kept` (all if None), with a column of ones put first if that is wanted and none is constant.

    The blocks hold X - shifts, then `others`. `intercept` is the index of the constant column or None, and `constant`
    its value. `means` and `spreads` are weighted; a spread is an sd, or with no intercept a root mean square.
    """

    def __init__(
        self,
        X: NDArray[np.generic],
        kept: Indices | None,
        weights: Array,
        others: list[Array],
        intercept: bool,
        threads: int,
    ) -> None:
        self.n = len(weights)
        picks = np.unique(np.linspace(0, self.n - 1, SAMPLE_ROWS).astype(np.intp))
        sample = X[picks if kept is None else kept[picks]].astype(np.float64)
        self.intercept, self.constant = _constant_column(X, kept, sample)
        self.added = int(intercept and self.intercept is None)
        if self.added:
            self.intercept, sample = 0, np.column_stack([np.ones(len(sample)), sample])
        self.sample, self.p = sample, sample.shape[1]

        self.shifts = np.zeros(self.p)
        if self.intercept is not None:
            middles = np.sort(sample, axis=0)[len(sample) // 2]  # a value of the column, so that dummies stay exact
            with np.errstate(invalid="ignore"):
                self.shifts = np.where(np.abs(middles) > FAR * np.abs(sample - middles).mean(axis=0), middles, 0)
            self.shifts[self.intercept] = 0

        self.blocks = empty_blocks(self.n, self.p + len(others))
        moments = np.zeros((self.p, 2))
        step = ROWS_PER_BLOCK * (1 + CHUNK_ENTRIES // (ROWS_PER_BLOCK * self.p))
        for start in range(0, self.n if X.shape[1] else 0, step):
            rows = slice(start, start + step)
            source = np.require(X[rows if kept is None else kept[rows]], np.float64, ["ALIGNED"])
            blocks = self.blocks[start // ROWS_PER_BLOCK :]
            moments[self.added :] += pack(source, self.shifts[self.added :], weights[rows], blocks, self.added, threads)
        for index, values in enumerate(others, start=self.p):
            fill(self.blocks, index, values)
        if self.added:
            fill(self.blocks, 0, np.ones(self.n))
            moments[0] = weights.sum()

        self.finite = bool(np.isfinite(moments).all())
        with np.errstate(all="ignore"):
            offsets, squares = moments.T / weights.sum()
            variances = squares if self.intercept is None else np.maximum(squares - offsets**2, 0)
        self.means, self.spreads = self.shifts + offsets, np.sqrt(variances)

    def shifted(self, block: int) -> Array:
        """One block of X - shifts, transposed."""
        return self.blocks[block, : self.p, : min(ROWS_PER_BLOCK, self.n - block * ROWS_PER_BLOCK)]


def _constant_column(X: NDArray[np.generic], kept: Indices | None, sample: Array) -> tuple[int | None, float]:
    for j in np.flatnonzero((sample == sample[0]).all(axis=0) & (sample[0] != 0)):
        if (X[slice(None) if kept is None else kept, j] == sample[0, j]).all():
            return int(j), float(sample[0, j])
    return None, 1.0
