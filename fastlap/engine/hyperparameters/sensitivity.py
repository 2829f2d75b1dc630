"""Posterior means as functions of the hyperparameters, from reweighted draws."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastlap._util import checks
from fastlap._util.types import Array
from fastlap.engine.hyperparameters.batch_means import BATCHES, batch_sums, simultaneous_critical_value, standard_errors
from fastlap.engine.hyperparameters.ranges import HyperRanges
from fastlap.engine.hyperparameters.reweighting import ReweightedDraws
from fastlap.engine.results import plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes

NEGLIGIBLE_WEIGHT = 1e-15  # g is not called at a draw whose weight is lost in rounding; it may be outside the support
RELATIVE_ROUNDING = 1e-12  # of a weighted mean, which is all the error there is if g depends on h alone
MAX_LEGEND_ENTRIES = 10  # matplotlib's colours repeat after so many


@dataclass(eq=False)
class Sensitivity:
    """The posterior mean E[g | data, h] as a function of h, as `EmpiricalBayes.sensitivity` estimates it.

    The errors and the band are Monte Carlo error alone, and do not say how uncertain g is. They are infinite where too
    few draws bear on h.

    Attributes
    ----------
    h : ndarray of shape (points,) or (points, Hypers)
        The values of the hyperparameters.
    estimate : ndarray of shape (points, ...)
        The mean of g at each, with the shape of g's result after the first axis.
    error : ndarray
        Its standard error.
    low, high : ndarray
        A band that holds the whole of the exact curve at once.
    level : float
        The probability with which it does.

    Examples
    --------
    >>> prior = fl.priors.Normal(fl.Hyper(0.1, 100))
    >>> model = fl.GLM(np.eye(4), [1, -1, 3, -3], family=fl.families.Gaussian(1), prior=prior, intercept=False)
    >>> curve = fl.empirical_bayes(model, rng=0).sensitivity(lambda v, h: v[:2], h=[1, 2, 3])
    >>> curve.estimate.shape, bool(np.all(curve.high - curve.low < 0.5))
    ((3, 2), True)
    """

    h: Array
    estimate: Array
    error: Array
    low: Array
    high: Array
    level: float
    _ranges: HyperRanges
    _axis: int

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the curve with its band. It needs matplotlib.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure is made.

        Returns
        -------
        matplotlib.axes.Axes
            The axes, with a line for each entry of g's result.
        """
        x = self.h.reshape(len(self.h), -1)[:, self._axis]
        order = np.argsort(x)
        curves, low, high = (part.reshape(len(x), -1)[order] for part in (self.estimate, self.low, self.high))
        curves = np.where(np.isfinite(high), curves, np.nan)
        name, logged = self._ranges.names[self._axis], bool(self._ranges.logged[self._axis])
        ax = plots.over_hyper(ax, name, logged, x[order], curves, (low, high), "g")
        ax.set_ylabel(f"posterior mean, with a {100 * self.level:g}% Monte Carlo band")
        if 1 < curves.shape[1] <= MAX_LEGEND_ENTRIES:
            ax.legend(frameon=False)
        return ax


class _Mean(NamedTuple):
    """The weighted mean of g at one h. Its error is infinite if the weights are too uneven."""

    estimate: Array
    error: Array
    residuals: Array  # with a row for each entry of g's result, or none if there is no error to give


def sensitivity_curve(
    draws: ReweightedDraws,
    ranges: HyperRanges,
    g: Callable[[Array, Any], ArrayLike],
    vectorized: bool,
    rows_of_t: Array,
    level: float,
    axis: int,
) -> Sensitivity:
    """The mean of g at each t, with a simultaneous band. A plot of it runs along this `axis`."""
    h = ranges.to_h(rows_of_t)
    if ranges.count == 1:
        h = h[:, 0]
    means = [_weighted_mean(draws, g, vectorized, t, one_h) for t, one_h in zip(rows_of_t, h, strict=True)]
    estimate = np.array([mean.estimate for mean in means])
    error = np.array([mean.error for mean in means])
    reach = simultaneous_critical_value(level, np.vstack([mean.residuals for mean in means])) * error
    return Sensitivity(h, estimate, error, estimate - reach, estimate + reach, level, ranges, axis)


def _weighted_mean(draws: ReweightedDraws, g: Callable[..., Any], vectorized: bool, t: Array, h: Any) -> _Mean:
    weights = draws.at(t)
    used = np.flatnonzero(weights.normalised > NEGLIGIBLE_WEIGHT)
    values = _values_of(g, vectorized, draws.points(t)[used], h)
    shape = values.shape[1:]
    values = values.reshape(len(used), -1)
    estimate = weights.normalised[used] @ values

    terms = np.zeros((len(weights.normalised), values.shape[1]))  # each draw's part in the estimate's error
    terms[used] = (values - estimate) * weights.normalised[used, None]
    # One inflation serves every entry of g. It is judged by each draw's largest share in the error of any.
    sizes = np.abs(terms)
    totals = sizes.sum(axis=0)
    largest_shares = (sizes / np.where(totals > 0, totals, 1)).max(axis=1, initial=0)
    inflation = max(weights.error_inflation, draws.error_inflation(largest_shares))
    if not np.isfinite(inflation):
        return _Mean(estimate.reshape(shape), np.full(shape, np.inf), np.empty((0, BATCHES)))
    residuals = batch_sums(terms).T
    error = (standard_errors(residuals) + RELATIVE_ROUNDING * np.abs(estimate)) * inflation
    return _Mean(estimate.reshape(shape), error.reshape(shape), residuals)


def _values_of(g: Callable[..., Any], vectorized: bool, points: Array, h: Any) -> Array:
    """The user's function at each point, checked."""
    h = h.copy() if np.ndim(h) else float(h)  # g may change its arguments
    values = checks.floats("What g returned", g(points, h) if vectorized else [g(point, h) for point in points])
    if values.shape[:1] != (len(points),):
        raise ValueError(f"A vectorized g must return a row for each of {len(points)} draws, not {values.shape}.")
    checks.refuse_entries(f"At h = {h}, g", values, ~np.isfinite(values), "not finite", "It must have a mean.")
    return values
