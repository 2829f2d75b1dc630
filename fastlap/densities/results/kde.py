"""The methods of scipy.stats.gaussian_kde, in which a point is a column and not a row."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastlap._util import checks
from fastlap._util.types import Array, Seed
from fastlap.densities.results.contract import one_column_only
from fastlap.densities.results.curve import BaseCurve


class GaussianKdeMethods(BaseCurve):
    """Lets a distribution that was fitted to `n` observations take the place of a `gaussian_kde`."""

    n: float

    @property
    def d(self) -> int:
        """The number of columns."""
        return self._space.dimensions

    def evaluate(self, points: ArrayLike) -> Array:
        """Evaluate the density as `gaussian_kde` does, with a column for each point.

        Parameters
        ----------
        points : array_like of shape (d, m)
            A vector is m values of one column, or one point of several.

        Returns
        -------
        ndarray of shape (m,)
            The density at each point.

        Examples
        --------
        >>> fl.density(np.random.default_rng(0).normal(size=2000), rng=0).evaluate(0).round(1)
        array([0.4])
        """
        given = checks.floats("points", points)
        columns = np.atleast_2d(given)
        if columns.shape == (1, self.d):
            columns = columns.T
        if columns.ndim > 2 or len(columns) != self.d:
            rows = "1 row" if self.d == 1 else f"{self.d} rows"
            raise ValueError(
                f"points has the shape {given.shape}, but must have {rows} and a column for each point, as for "
                "gaussian_kde. Transpose it, or use pdf."
            )
        return self.pdf(columns[0] if self.d == 1 else columns.T)

    def __call__(self, points: ArrayLike) -> Array:
        """Evaluate the density, as `evaluate` does.

        Parameters
        ----------
        points : array_like of shape (d, m)
            A column for each point.

        Returns
        -------
        ndarray of shape (m,)
            The density at each point.
        """
        return self.evaluate(points)

    def resample(self, size: int | None = None, seed: Seed = None) -> Array:
        """Draw new observations as `gaussian_kde` does, with a column for each.

        Parameters
        ----------
        size : int, optional
            How many. By default, as many as were fitted.
        seed : int or numpy.random.Generator, optional
            The source of randomness.

        Returns
        -------
        ndarray of shape (d, size)
            The same values as `rvs` gives.
        """
        size = round(self.n) if size is None else checks.count("size", size, 0)
        return self.rvs(size, seed).reshape(size, self.d).T

    def integrate_box_1d(self, low: float, high: float) -> Any:
        """Integrate a density of one column, as `gaussian_kde` does. With a period, use `probability`.

        Parameters
        ----------
        low, high : float
            The ends, which are both included.

        Returns
        -------
        float
            The probability between them. It is negative if `low` is above `high`.
        """
        if self.d > 1:
            raise one_column_only("integrate_box_1d", self.d)
        first, last = np.minimum(low, high), np.maximum(low, high)
        return np.where(first < low, -1, 1) * (self.cdf(last) - self.cdf(first) + self.pmf(first))
