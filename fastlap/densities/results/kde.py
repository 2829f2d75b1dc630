"""The methods of scipy.stats.gaussian_kde, in which a point is a column and not a row."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastlap._util import checks
from fastlap._util.types import Array, Seed
from fastlap.densities.results.curve import Curve


class KernelStandIn(Curve):
    """`n` is the number of observations."""

    n: float

    @property
    def d(self) -> int:
        """The number of columns."""
        return self._axis.dimensions

    def evaluate(self, points: ArrayLike) -> Array:
        """As in `gaussian_kde`: the density at the columns of a (d, m) array, or at one point, as a vector."""
        given = checks.floats("points", points)
        columns = np.atleast_2d(given)
        columns = columns.T if columns.shape == (1, self.d) else columns
        if columns.ndim > 2 or len(columns) != self.d:
            raise ValueError(
                f"points has the shape {given.shape}, but must have {self.d} row{'s' * (self.d > 1)} and a column for "
                "each point, as for gaussian_kde. Transpose it, or use pdf."
            )
        return self.pdf(columns.T if self.d > 1 else columns[0])

    def __call__(self, points: ArrayLike) -> Array:
        """The same as `evaluate`."""
        return self.evaluate(points)

    def resample(self, size: int | None = None, seed: Seed = None) -> Array:
        """As in `gaussian_kde`: new observations of shape (d, size), by default as many as were fitted."""
        size = round(self.n) if size is None else checks.count("size", size, 0)
        return self.rvs(size, seed).reshape(size, self.d).T

    def integrate_box_1d(self, low: float, high: float) -> Any:
        """As in `gaussian_kde`: the probability from `low` to `high`, inclusive. With a period, use `probability`."""
        self._require_one_column("integrate_box_1d")
        first, last = np.minimum(low, high), np.maximum(low, high)
        return np.where(first < low, -1, 1) * (self.cdf(last) - self.cdf(first) + self.pmf(first))
