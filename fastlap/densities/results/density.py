"""A posterior over densities, and what can be asked of it."""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fastlap._util import checks
from fastlap._util.lazy import cached_property
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array
from fastlap.bases import Basis
from fastlap.bases.rules import ProductRule, Rule
from fastlap.densities.results import estimates
from fastlap.densities.results.curve import Curve
from fastlap.densities.results.estimates import Estimate
from fastlap.densities.results.smooth import marginals, peaks, views
from fastlap.densities.results.smooth.bands import Bands
from fastlap.densities.results.smooth.integrals import Ensemble
from fastlap.engine.results import plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes

QUESTION_DRAWS = 2000  # the ends of a 95% interval then have a Monte Carlo error of about 0.06 sd


class Density(Curve, ABC):
    """`pdf`, `logpdf`, `cdf`, `ppf` and `rvs` describe the density at the posterior mode.

    Each question is answered by an `Estimate`: (value, low, high), the value for that density and a credible interval.
    """

    def __init__(self, basis: Basis, rule: Rule, mode: Array, labels: list[Any]) -> None:
        self._basis, self._rule = basis, rule
        super().__init__(basis, rule, mode, float(self._log_partitions(mode[None])[0]), labels)

    @abstractmethod
    def _draws(self) -> Array:
        """Of the coefficients."""

    def _log_partitions(self, points: Array) -> Array:
        return self._basis.partition(self._rule).values(points)

    @serial_blas
    def band(self, x: ArrayLike, level: float = 0.95, simultaneous: bool = False) -> tuple[Any, Any]:
        """(low, high): a credible band for the density.

        A pointwise band holds the density at each x with probability `level`. A simultaneous one holds the whole
        curve, across the support, whichever x are asked for.
        """
        level = _level(level)
        low, high = np.exp(self._log_densities(x, lambda u: self._bands.at(u, level, bool(simultaneous)), leading=(2,)))
        return low, high

    @serial_blas
    def quantile(self, q: ArrayLike, level: float = 0.95) -> Estimate:
        """Of a new observation, for probabilities strictly between 0 and 1."""
        self._require_one_column("quantile")
        q, level = checks.finite_array("q", q), _level(level)
        checks.refuse_entries("q", q, (q <= 0) | (q >= 1), "not between 0 and 1", "Pass probabilities, such as 0.9.")
        x = self._quantiles(q.reshape(1, -1))
        return Estimate.of(x.reshape(len(x), *q.shape), level)

    def _quantiles(self, q: Array) -> Array:
        """With a row for the mode and each draw. `q` has one row for them all, or a row for each."""
        u = self._ensemble.quantiles(q, self._distribution.ppf)
        return self._axis.from_unit(u.ravel()).reshape(u.shape)

    @serial_blas
    def probability(self, low: ArrayLike = -math.inf, high: ArrayLike = math.inf, level: float = 0.95) -> Estimate:
        """Of a new observation between `low` and `high`; with several columns, in the box with those corners.

        Both ends are included. With a period, the arc runs upwards from `low`.
        """
        axis, level = self._axis, _level(level)
        given = {
            "low": checks.floats("low", self._in_order(low)),
            "high": checks.floats("high", self._in_order(high)),
        }
        for name, end in given.items():
            checks.refuse_entries(name, end, np.isnan(end), "NaN", "Use an infinity for an open side.")
        periodic, bounds = np.array([one.periodic for one in axis.axes]).squeeze(), np.transpose(self.bounds)
        ends = np.array(np.broadcast_arrays(*given.values(), periodic)[:2])
        checks.refuse_entries("low", ends[0], (ends[0] > ends[1]) & ~periodic, "above high", "Swap them.")
        return self._probability(np.where(periodic & np.isinf(ends), np.clip(ends, *bounds), ends), level)

    def _probability(self, ends: Array, level: float) -> Estimate:
        if self._axis.dimensions > 1:
            return Estimate.of(estimates.box_probabilities(self._ensemble.for_steps, ends), level)
        return Estimate.of(estimates.probabilities(self._ensemble, ends), level)

    @serial_blas
    def moments(self, level: float = 0.95) -> dict[str, Estimate]:
        """The mean, sd, skewness and excess kurtosis; NaN for one that the tails are too heavy to have.

        If just one tail may be too heavy for a mean, that end of its interval is infinite.
        With a period, the circular mean and sd. With several columns, their means, sds and correlation matrix.
        """
        level = _level(level)
        return {name: Estimate.of(values, level) for name, values in self._moments().items()}

    def _moments(self) -> dict[str, Array]:
        """With a row for the mode and each draw."""
        return self._integrated_moments()

    def _integrated_moments(self) -> dict[str, Array]:
        found = estimates.moments(self._ensemble)
        for j in range(len(self.bounds)) if "correlation" in found else ():  # a grid cannot see that far into the tails
            one = Marginal(self, j)
            own = estimates.moments(Ensemble(one._basis, one._rule, one._v[None], np.array([one._log_partition])))
            if np.isnan(own["mean"]):
                found["mean"][:, j] = np.nan
            if np.isnan(own["sd"]):
                found["sd"][:, j] = found["correlation"][:, j] = found["correlation"][:, :, j] = np.nan
        return found

    @serial_blas
    def entropy(self, level: float = 0.95) -> Estimate:
        """In nats, for x in its own units."""
        return Estimate.of(self._ensemble.entropies(), _level(level))

    @serial_blas
    def modes(self, level: float = 0.95, *, prominence: float = 0.01) -> peaks.Modes:
        """A peak counts if it holds a probability of `prominence` above the pass that joins it to another such peak."""
        return peaks.modes(self._ensemble, checks.between("prominence", prominence, 0, 0.5), _level(level))

    @serial_blas
    def expectation(self, function: Callable[[Array], ArrayLike], level: float = 0.95) -> Estimate:
        """The mean of function(X). It is called once, with many values or rows of x, and returns an entry for each."""
        x, level = self._nodes, _level(level)
        values = checks.floats("function(x)", checks.callback("function", function, "lambda x: x**2")(x.copy()))
        if values.shape[:1] != x.shape[:1]:
            raise ValueError(
                f"function(x) must have an entry for each of the {len(x)} x, but has shape {values.shape}. "
                "Write it for arrays, or wrap it in np.vectorize."
            )
        if (undefined := np.isnan(values).reshape(len(x), -1).any(axis=1)).any():
            raise ValueError(
                f"function(x) is NaN at x = {x[undefined.argmax()]}. Fit with bounds that keep clear of it."
            )
        with np.errstate(over="ignore", invalid="ignore"):
            means = self._expectations(values.reshape(len(x), -1))
        return Estimate.of(means.reshape(-1, *values.shape[1:]), level)

    @property
    def _nodes(self) -> Array:
        return self._ensemble.for_steps.x

    def _expectations(self, values: Array) -> Array:
        """Of each column of values at the `_nodes`, with a row for the mode and each draw."""
        return self._ensemble.for_steps.expectations(values)

    def estimate(self, function: Callable[[Curve], ArrayLike], level: float = 0.95) -> Estimate:
        """Any function of the density. It gets each draw as an object with `pdf`, `logpdf`, `cdf`, `ppf` and `rvs`."""
        function, level = checks.callback("function", function, "lambda f: f.ppf(0.75) - f.ppf(0.25)"), _level(level)
        values = [function(curve) for curve in self._curves()]
        return Estimate.of(checks.floats("The result of function", values), level)

    def _curves(self) -> Iterator[Curve]:
        """The mode, and each draw."""
        draws = zip(self._ensemble.points, self._ensemble.log_partitions, strict=True)
        return (Curve(self._basis, self._rule, v, phi, self._labels) for v, phi in draws)

    @serial_blas
    def marginal(self, column: Any) -> "Density":
        """The density of one of several columns, given by name or position, with its own bands and questions."""
        return Marginal(self, self._position("column", column))

    def plot(self, ax: "Axes | None" = None, *, level: float = 0.95, columns: tuple[Any, Any] | None = None) -> "Axes":
        """The density with its pointwise and simultaneous bands. Needs matplotlib.

        With several columns, the smallest regions that hold 25, 50, 75 and 95% of two `columns`, by default the first.
        """
        if self._axis.dimensions > 1 or columns is not None:
            pair = [0, 1] if columns is None else [self._position("columns", column) for column in columns]
            if len(pair) != 2 or pair[0] == pair[1]:
                raise ValueError(f"columns must name two different columns, not {columns!r}. For one, use marginal.")
            assert isinstance(self._rule, ProductRule)
            names = [self._column_name(j) for j in pair]
            return plots.contours(
                ax, *views.regions(self._basis, self._rule, self._v, self._log_partition, pair), names
            )
        return self._plot_column(ax, level)

    def _plot_column(self, ax: "Axes | None", level: float) -> "Axes":
        x = views.plot_grid(self, self._axis.periodic)
        return self._plot_curve(ax, level, x, views.pole_ceiling(self, x))

    def _plot_curve(self, ax: "Axes | None", level: float, x: Array, ceiling: float) -> "Axes":
        bands = {
            f"{kind} {100 * level:g}% band": self.band(x, level, simultaneous=kind == "simultaneous")
            for kind in ("simultaneous", "pointwise")
        }
        return plots.density(ax, x, self.pdf(x), bands, str(self._labels[0]) if self._labels else "x", ceiling)

    def _column_name(self, position: int) -> str:
        return str(self._labels[position]) if self._labels else f"x[:, {position}]"

    def _position(self, name: str, column: Any) -> int:
        count = self._axis.dimensions
        if count == 1:
            raise TypeError(f"{name}={column!r} is given, but this density is of one column already.")
        if column in self._labels:
            return self._labels.index(column)
        if not hasattr(column, "__index__") or not -count <= column < count:
            raise ValueError(f"{name} must be one of {self._labels or list(range(count))}, not {column!r}.")
        return operator.index(column) % count

    @cached_property
    def _bands(self) -> Bands:
        points = self._draws()
        return Bands(self._basis, self._rule, points, self._log_partitions(points))

    @cached_property
    @serial_blas
    def _ensemble(self) -> Ensemble:
        draws = self._draws()
        points = np.vstack(
            [self._v, draws[np.linspace(0, len(draws) - 1, min(len(draws), QUESTION_DRAWS)).astype(int)]]
        )
        return Ensemble(self._basis, self._rule, points, self._log_partitions(points))


class Marginal(Density):
    """One column of a joint density, held as a fine spline."""

    def __init__(self, joint: Density, column: int) -> None:
        self._joint, self._column = joint, column
        assert isinstance(joint._rule, ProductRule)
        self._spline = spline = marginals.marginal_spline(joint._basis, joint._rule, column, joint._v)
        super().__init__(spline, spline.rule(), self._project(joint._v[None])[0], joint._labels[column : column + 1])

    def __repr__(self) -> str:
        return f"Marginal({self._labels[0] if self._labels else self._column!r})"

    def _draws(self) -> Array:
        return self._projected_draws

    @cached_property
    def _projected_draws(self) -> Array:
        return self._project(self._joint._ensemble.points[1:])

    def _project(self, points: Array) -> Array:
        joint = self._joint
        assert isinstance(joint._rule, ProductRule)
        return marginals.marginal_coefficients(joint._basis, joint._rule, self._column, self._spline, points)


def _level(level: float) -> float:
    return checks.between("level", level, 0, 1)
