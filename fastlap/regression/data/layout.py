"""How a model's columns relate to those of X."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fastlap._util.checks import LARGEST
from fastlap._util.types import Array, Mask
from fastlap.engine.model.coordinates import Shear

# A column this many times further from zero than it is wide is centred. Its Gram matrix would otherwise lose the square
# of that, which is three digits.
FAR_FROM_ZERO = 30


@dataclass(frozen=True)
class Centring:
    """The model's p columns are X - shifts, after a column of ones if one is added. It is chosen from a few rows."""

    p: int
    added: int  # 1 if a column of ones is put first, and otherwise 0
    intercept: int | None  # the index of the constant column, if there is one
    constant: float  # its value
    shifts: Array  # zero unless a column is far from zero, and there is an intercept to make up for its shift
    sample: Array  # those few rows, with any added column, and not shifted

    @classmethod
    def choose(cls, sample: Array, constant_columns: list[int], wants_intercept: bool) -> Self:
        """Ones are added if an intercept is wanted, and none of the columns of X is constant."""
        intercept = constant_columns[0] if constant_columns else None
        constant = 1.0 if intercept is None else float(sample[0, intercept])
        added = int(wants_intercept and intercept is None)
        if added:
            intercept = 0
            sample = np.column_stack([np.ones(len(sample)), sample])

        shifts = np.zeros(sample.shape[1])
        if intercept is not None:
            middles = np.sort(sample, axis=0)[len(sample) // 2]  # a value of the column, so that dummies stay exact
            with np.errstate(invalid="ignore", over="ignore"):  # bad values are refused once all rows have been read
                widths = np.add.reduce(np.abs(sample - middles)) / len(sample)
                shifts = np.where(np.abs(middles) > FAR_FROM_ZERO * widths, middles, 0)
            shifts[intercept] = 0
        return cls(len(shifts), added, intercept, constant, shifts, sample)

    @property
    def shear(self) -> Shear:
        """The map from the coefficients of the shifted columns to those of X, which differ in the intercept."""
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

    def measured(self, total_weight: float, moments: Array) -> "Layout":
        """The whole layout, from each shifted column's weighted sum and sum of squares over all rows."""
        sums_of_squares = moments[:, 1].tolist()  # NumPy's reductions would be a noticeable part of a small fit
        if max(sums_of_squares) > total_weight * LARGEST**2:
            self._refuse(moments[:, 1] > total_weight * LARGEST**2, f"beyond {LARGEST:g}")
        shifted_means, mean_squares = moments[:, 0] / total_weight, moments[:, 1] / total_weight
        means = self.shifts + shifted_means
        if self.intercept is None:
            spreads = sizes = np.sqrt(mean_squares)
        else:
            spreads = np.sqrt(np.maximum(mean_squares - shifted_means**2, 0))
            sizes = np.hypot(means, spreads)
        if min(sums_of_squares) < total_weight * LARGEST**-2:
            self._check_vanishing_columns(means, sizes)
        return Layout(
            self.p, self.added, self.intercept, self.constant, self.shifts, self.sample, means, spreads, sizes
        )

    def _check_vanishing_columns(self, means: Array, sizes: Array) -> None:
        """A column of zeros is harmless. But squares also vanish by underflow, or if a huge constant was shifted."""
        if np.abs(self.shifts).max() > LARGEST:
            self._refuse(np.abs(self.shifts) > LARGEST, f"beyond {LARGEST:g}")
        not_zero = (means != 0) | self.sample.any(axis=0)
        tiny = not_zero & (sizes < 1 / LARGEST)
        if tiny.any():
            self._refuse(tiny, f"below {1 / LARGEST:g}")

    def _refuse(self, columns: Mask, size: str) -> None:
        raise ValueError(f"Column {columns.argmax() - self.added} of X has values {size} in size. Change its units.")


@dataclass(frozen=True)
class Layout(Centring):
    """The centring, with weighted summaries of the columns before their shifts."""

    means: Array
    spreads: Array  # sds, or without an intercept root mean squares
    sizes: Array  # root mean squares
