"""One density of the log-density model, in the units of x."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastlap._util import checks
from fastlap._util.columns import column_labels
from fastlap._util.lazy import cached_property
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array, Seed
from fastlap.bases import Basis
from fastlap.bases.rules import ProductRule, Rule
from fastlap.densities.results.smooth.cdf import Distribution
from fastlap.densities.results.smooth.rejection import rejection_sample

BLOCK = 2**13  # arguments of cdf or ppf at a time, as each needs a polynomial of its own
POINTS = 2**17  # arguments of pdf or band at a time, between which Ctrl-C is heard


class Curve:
    """Its methods work entry by entry and keep the shape of their argument; with several columns, row by row.

    `labels` are the names of those columns, if the data had any. A data frame is then matched to them by name.
    """

    def __init__(self, basis: Basis, rule: Rule, v: Array, log_partition: float, labels: list[Any]) -> None:
        self._basis, self._rule, self._v, self._log_partition, self._labels = basis, rule, v, log_partition, labels
        self._axis = basis.axis

    @property
    def bounds(self) -> Any:
        """The support, or one period of it. With several columns, a pair for each."""
        return self._axis.bounds

    @serial_blas
    def logpdf(self, x: ArrayLike) -> Any:
        """Minus infinity outside the support."""
        return self._log_densities(x, lambda u: self._basis.series(u, self._v) - self._log_partition)

    def pdf(self, x: ArrayLike) -> Any:
        """Zero outside the support, and NaN for NaN."""
        return np.exp(self.logpdf(x))

    def pmf(self, x: ArrayLike) -> Any:
        """The probability of exactly x, which is zero unless x is a point mass or a value of discrete data."""
        return np.where(np.isnan(self.logpdf(x)), np.nan, 0.0)[()]

    def cdf(self, x: ArrayLike) -> Any:
        """With a period, it counts from the start of `bounds`."""
        self._require_one_column("cdf")
        to_unit = self._basis.axis.to_unit
        return _between(self.bounds, (0, 1), checks.floats("x", x), lambda x: self._distribution.cdf(to_unit(x)))

    def ppf(self, q: ArrayLike) -> Any:
        """The quantile function."""
        self._require_one_column("ppf")
        q, from_unit = checks.floats("q", q), self._basis.axis.from_unit
        checks.refuse_entries("q", q, (q < 0) | (q > 1), "outside [0, 1]", "Pass probabilities, not percentages.")
        return _between((0, 1), self.bounds, q, lambda q: from_unit(self._distribution.ppf(q)))

    @serial_blas
    def rvs(self, size: int | tuple[int, ...] | None = None, rng: Seed = None) -> Any:
        """New observations."""
        shape = () if size is None else tuple(checks.count("size", n, 0) for n in np.atleast_1d(size).tolist())
        generator, axis = checks.generator(rng), self._axis
        checks.result_shape(f"size={size}", *shape, axis.dimensions)
        if axis.dimensions == 1:
            return self.ppf(generator.uniform(2**-53, 1, shape))
        u = rejection_sample(self._basis, self._v, int(np.prod(shape)), generator)
        return axis.from_unit(u).reshape(*shape, axis.dimensions)

    def _require_one_column(self, method: str) -> None:
        if (columns := self._axis.dimensions) > 1:
            raise TypeError(
                f"{method} is for one column, and this density has {columns}. Use marginal(column).{method}."
            )

    def _log_densities(self, x: Any, in_unit: Callable[[Array], Array], leading: tuple[int, ...] = ()) -> Any:
        """Log densities of u, made into those of x."""
        axis = self._basis.axis
        points, shape = checks.points("x", checks.floats("x", self._in_order(x)), axis.dimensions)
        result = np.empty((*leading, len(points)))
        for start in range(0, len(points), POINTS):
            some, out = points[start : start + POINTS], result[..., start : start + POINTS]
            missing, outside = (
                bad if bad.ndim == 1 else bad.any(axis=1) for bad in (np.isnan(some), axis.outside(some))
            )
            out[:] = np.where(missing, np.nan, -np.inf)
            inside = ~(missing | outside)
            out[..., inside] = in_unit(axis.to_unit(some[inside])) + axis.log_slope(some[inside])
        return result.reshape(leading + shape)[()]

    def _in_order(self, x: Any) -> Any:
        """A data frame, or one of its rows, with the columns as they were fitted."""
        labels = column_labels(x) or (list(x.index) if hasattr(x, "iloc") and np.ndim(x) == 1 else [])
        if len(self._labels) < 2 or labels in ([], self._labels):
            return x
        if absent := [label for label in self._labels if label not in labels]:
            raise ValueError(f"x lacks the columns {absent} that the density was fitted to. Rename its columns.")
        return x[self._labels]

    @cached_property
    @serial_blas
    def _distribution(self) -> Distribution:
        assert not isinstance(self._rule, ProductRule)
        return Distribution(self._basis, self._v, self._rule.breaks)


def _between(
    ends: tuple[float, float], beyond: tuple[float, float], x: Array, function: Callable[[Array], Array]
) -> Any:
    """`function` of the x strictly between `ends`, the values `beyond` at and past them, and NaN for NaN."""
    flat = x.ravel()
    result = np.select([flat <= ends[0], flat >= ends[1]], beyond, np.nan)
    inside = np.flatnonzero((ends[0] < flat) & (flat < ends[1]))
    for start in range(0, len(inside), BLOCK):
        result[inside[start : start + BLOCK]] = function(flat[inside[start : start + BLOCK]])
    return result.reshape(x.shape)[()]
