"""One distribution as a user sees it, with the methods of a frozen distribution of scipy.stats."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastlap._util import checks
from fastlap._util.columns import column_labels
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array, Seed
from fastlap.bases.axes import Space
from fastlap.densities.results.contract import Distribution


class BaseCurve(ABC):
    """Checks the arguments of a distribution's methods.

    `labels` are the names of its columns, if the data had any. A data frame is then matched to them by name.
    """

    def __init__(self, space: Space, labels: list[Any]) -> None:
        self._space = space
        self._labels = labels

    @property
    @abstractmethod
    def _distribution(self) -> Distribution:
        """The distribution that the methods describe."""

    @property
    def bounds(self) -> Any:
        """The support as (low, high), or one period of it. With several columns, a pair for each."""
        return self._space.bounds

    @serial_blas
    def logpdf(self, x: ArrayLike) -> Any:
        """Evaluate the log of `pdf`.

        Parameters
        ----------
        x : array_like
            Values of any shape. With several columns, those lie along the last axis, or x is a data frame.

        Returns
        -------
        float or ndarray
            One for each value or row. It is minus infinity outside the support, and NaN for NaN.
        """
        return self._distribution.logpdf(self._floats("x", x))[()]

    def pdf(self, x: ArrayLike) -> Any:
        """Evaluate the density.

        With point masses it is that of the continuous part, and integrates to that part's share. For discrete data it
        is the probability per step around x.

        Parameters
        ----------
        x : array_like
            Values of any shape. With several columns, those lie along the last axis, or x is a data frame.

        Returns
        -------
        float or ndarray
            One for each value or row. It is zero outside the support, and NaN for NaN.

        Examples
        --------
        >>> fit = fl.density(np.random.default_rng(0).exponential(size=5000), bounds=(0, None), rng=0)
        >>> fit.pdf([-1.0, 0.5, 1.0]).round(1)
        array([0. , 0.6, 0.4])
        """
        return np.exp(self.logpdf(x))

    def pmf(self, x: ArrayLike) -> Any:
        """Evaluate the probability of exactly x.

        Parameters
        ----------
        x : array_like
            Values of any shape, or rows as for `pdf`.

        Returns
        -------
        float or ndarray
            Zero, unless x is a point mass or a value of discrete data.

        Examples
        --------
        >>> fl.density([0] * 30 + [1] * 10, rng=0).pmf([0, 0.5, 1])
        array([0.75, 0.  , 0.25])
        """
        return self._distribution.pmf(self._floats("x", x))[()]

    def cdf(self, x: ArrayLike) -> Any:
        """Evaluate the distribution function of one column.

        Parameters
        ----------
        x : array_like
            Values of any shape.

        Returns
        -------
        float or ndarray
            The probability of a value up to and including x. With a period, it counts from the start of `bounds`.

        Raises
        ------
        TypeError
            If there are several columns. Use `marginal`.

        Examples
        --------
        >>> fit = fl.density(np.random.default_rng(0).exponential(size=5000), bounds=(0, None), rng=0)
        >>> fit.cdf([0, np.log(2), np.inf]).round(1)
        array([0. , 0.5, 1. ])
        """
        return self._distribution.cdf(checks.floats("x", x))[()]

    def ppf(self, q: ArrayLike) -> Any:
        """Evaluate the quantile function of one column, which is the inverse of `cdf`.

        Parameters
        ----------
        q : array_like
            Probabilities from 0 to 1, of any shape.

        Returns
        -------
        float or ndarray
            The least x at which `cdf` reaches each. `quantile` gives the same with intervals.

        Raises
        ------
        TypeError
            If there are several columns. Use `marginal`.
        """
        q = checks.floats("q", q)
        checks.refuse_entries("q", q, (q < 0) | (q > 1), "outside [0, 1]", "Pass probabilities, not percentages.")
        return self._distribution.ppf(q)[()]

    @serial_blas
    def rvs(self, size: int | tuple[int, ...] | None = None, rng: Seed = None) -> Any:
        """Draw new observations from the distribution.

        Parameters
        ----------
        size : int or tuple of int, optional
            The shape of the result. By default there is one observation.
        rng : int or numpy.random.Generator, optional
            The source of randomness.

        Returns
        -------
        float or ndarray
            With several columns, those lie along a further last axis.

        Examples
        --------
        >>> fl.density(np.random.default_rng(0).normal(size=500), rng=0).rvs((2, 3), rng=1).shape
        (2, 3)
        """
        shape = () if size is None else tuple(checks.count("size", n, 0) for n in np.atleast_1d(size).tolist())
        generator = checks.generator(rng)
        checks.result_shape(f"size={size}", *shape, self._space.dimensions)
        return self._distribution.rvs(shape, generator)[()]

    def _floats(self, name: str, x: Any) -> Array:
        """An argument as an array. A data frame, or one of its rows, has its columns put in the order of the fit."""
        if len(self._labels) < 2:
            return checks.floats(name, x)
        labels = column_labels(x)
        if not labels and hasattr(x, "iloc") and np.ndim(x) == 1:
            labels = list(x.index)
        if labels and labels != self._labels:
            absent = [label for label in self._labels if label not in labels]
            if absent:
                raise ValueError(
                    f"{name} lacks the columns {absent} that the density was fitted to. Rename its columns."
                )
            x = x[self._labels]
        return checks.floats(name, x)


class Curve(BaseCurve):
    """One posterior draw of a distribution, as the function that is given to `estimate` receives it."""

    def __init__(self, distribution: Distribution, labels: list[Any]) -> None:
        super().__init__(distribution.space, labels)
        self._draw = distribution

    @property
    def _distribution(self) -> Distribution:
        return self._draw
