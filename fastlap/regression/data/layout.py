"""How a model's columns relate to those of X."""

import numpy as np

from fastlap._util.checks import LARGEST
from fastlap._util.types import Array, Mask
from fastlap.engine.model.coordinates import Shear

# A column this many times further from zero than it is wide is centred, or its Gram matrix would lose the digits.
FAR = 30


class Layout:
    """The model's p columns are X - shifts, after a column of ones if one is `added`: if wanted, and none is constant.

    `intercept` is the index of the constant column or None, and `constant` its value. `sample` holds some rows, without
    their shifts. Once `measure` has run there are `n` rows, with weighted `means` and `spreads`; a spread is an sd, or
    with no intercept a root mean square. `sizes` are the root mean squares.
    """

    def __init__(self, sample: Array, constant_columns: list[int], intercept: bool) -> None:
        self.intercept = constant_columns[0] if constant_columns else None
        self.constant = 1.0 if self.intercept is None else float(sample[0, self.intercept])
        self.added = int(intercept and self.intercept is None)
        if self.added:
            self.intercept, sample = 0, np.column_stack([np.ones(len(sample)), sample])
        self.sample, self.p = sample, sample.shape[1]

        self.shifts = np.zeros(self.p)
        if self.intercept is not None:
            middles = np.sort(sample, axis=0)[len(sample) // 2]  # a value of the column, so that dummies stay exact
            with np.errstate(invalid="ignore", over="ignore"):
                self.shifts = np.where(np.abs(middles) > FAR * np.abs(sample - middles).mean(axis=0), middles, 0)
            self.shifts[self.intercept] = 0

    def measure(self, n: int, total_weight: float, moments: Array) -> None:
        """From each column's weighted sum and sum of squares."""
        self.n = n
        sums = moments[:, 1].tolist()  # NumPy's reductions would be a noticeable part of a small fit
        if max(sums) > total_weight * LARGEST**2:
            self._refuse(moments[:, 1] > total_weight * LARGEST**2, f"beyond {LARGEST:g}")
        offsets, squares = moments[:, 0] / total_weight, moments[:, 1] / total_weight
        variances = squares if self.intercept is None else np.maximum(squares - offsets**2, 0)
        self.means, self.spreads = self.shifts + offsets, np.sqrt(variances)
        self.sizes = np.hypot(self.means, self.spreads) if self.intercept is not None else self.spreads
        if min(sums) < total_weight * LARGEST**-2:  # a column of zeros is harmless, but squares can underflow
            if np.abs(self.shifts).max() > LARGEST:
                self._refuse(np.abs(self.shifts) > LARGEST, f"beyond {LARGEST:g}")
            seen = (self.means != 0) | self.sample.any(axis=0)
            if (tiny := seen & (self.sizes < 1 / LARGEST)).any():
                self._refuse(tiny, f"below {1 / LARGEST:g}")

    @property
    def shear(self) -> Shear:
        """From the coefficients of the shifted columns to those of X, which differ in the intercept."""
        shifted = self.shifts.nonzero()[0]
        if not len(shifted):
            return Shear()
        return Shear().after(np.array([self.intercept]), shifted, self.shifts[None, shifted] / -self.constant)

    def intercept_only(self, level: float) -> Array:
        """The coefficients that put every row's linear predictor at this level, or zeros without an intercept."""
        coefficients = np.zeros(self.p)
        if self.intercept is not None:
            coefficients[self.intercept] = level / self.constant
        return coefficients

    def _refuse(self, columns: Mask, size: str) -> None:
        raise ValueError(f"Column {columns.argmax() - self.added} of X has values {size} in size. Change its units.")
