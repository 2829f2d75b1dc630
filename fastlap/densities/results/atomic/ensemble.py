"""What distributions with atoms have in common, whether or not they also have a continuous part."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastlap._util import checks
from fastlap._util.types import Array, Indices
from fastlap.bases.axes import PeriodicAxis
from fastlap.densities.results import estimates
from fastlap.densities.results.atomic.atoms import Atoms, wrap_into_period
from fastlap.densities.results.curve import Curve
from fastlap.densities.results.estimates import Estimate
from fastlap.densities.results.fit import DensityFit

SUM_ERROR = 1e-13  # a sum of probabilities within this of q has reached it
LEAST_SHARE = 1e-15  # quantiles of the continuous part are taken this far inside (0, 1)


class AtomicCurve(Curve):
    """One distribution: `shares` are the probabilities of the atoms, and then that of the `smooth` part, if any."""

    def __init__(self, atoms: Atoms, shares: Array, smooth: Curve | None, labels: list[Any]) -> None:
        self._atoms, self._shares, self._smooth, self._labels, self._axis = atoms, shares, smooth, labels, atoms.axis

    def logpdf(self, x: ArrayLike) -> Any:
        if self._smooth is None:
            x = checks.floats("x", x)
            return log_step_density(self._atoms, self._shares[None], x.ravel())[0].reshape(x.shape)[()]
        return self._smooth.logpdf(x) + math.log(self._shares[-1])

    def pmf(self, x: ArrayLike) -> Any:
        x = checks.floats("x", x)
        index, is_atom = self._atoms.find(x)
        return np.where(np.isnan(x), np.nan, is_atom * self._shares[index])[()]

    def cdf(self, x: ArrayLike) -> Any:
        x = checks.floats("x", x)
        below = np.append(0, self._shares.cumsum())[np.searchsorted(self._atoms.values, x, side="right")]
        top = self.bounds[1]
        if self._smooth is None:
            top = self._atoms.values[-1]
        else:
            below = below + self._shares[-1] * self._smooth.cdf(x)
        return np.select([np.isnan(x), x >= top], [np.nan, 1.0], np.minimum(below, 1))[()]

    def ppf(self, q: ArrayLike) -> Any:
        q, values, smooth = checks.floats("q", q), self._atoms.values, self._smooth
        checks.refuse_entries("q", q, (q < 0) | (q > 1), "outside [0, 1]", "Pass probabilities, not percentages.")
        wanted, shares = np.nan_to_num(q).reshape(1, -1), self._shares[None]
        if smooth is None:
            x = discrete_quantiles(values, shares, wanted).reshape(q.shape)
        else:
            x = mixed_quantiles(values, shares, smooth.cdf(values)[None], smooth.ppf, wanted).reshape(q.shape)
            x = np.select([q == 0, q == 1], self.bounds, x)
        return np.where(np.isnan(q), np.nan, x)[()]


class AtomicFit(AtomicCurve, DensityFit):
    """The questions that need only sums over the atoms.

    `_table` has a row for the fitted distribution and for each draw, and a column for each of the `_support` and then
    for any continuous part.
    """

    _support: Array
    _table: Array

    def atoms(self, level: float = 0.95) -> dict[float, Estimate]:
        columns = self._table[:, np.searchsorted(self._support, self._atoms.values)]
        found = np.transpose(Estimate.of(columns, checks.between("level", level, 0, 1))).tolist()
        return {value: Estimate(*row) for value, row in zip(self._atoms.values.tolist(), found, strict=True)}

    def _integrated_moments(self) -> dict[str, Array]:
        low, centre, high = self.ppf([1e-4, 0.5, 1 - 1e-4])
        scale = max(high - low, np.ptp(self._atoms.values)) or 1.0
        with np.errstate(invalid="ignore"):  # constant data have no skewness
            return estimates.column_moments(self._expectations, self._nodes, self._axis, centre, scale)

    def _mass_between(self, ends: Array) -> Array:
        """The probability of the atoms from ends[0] to ends[1], inclusive, in each row of the table."""
        low, high = wrap_into_period(self._atoms.axis, ends)
        first, last = np.searchsorted(self._support, low), np.searchsorted(self._support, high, side="right")
        below = np.pad(self._table.cumsum(axis=1), [(0, 0), (1, 0)])
        below = below[:, : len(self._support) + 1] / below[:, -1:]
        between, everything = below[:, last] - below[:, first], below[:, np.full(low.shape, -1)]
        if not self._axis.periodic:
            return between
        return np.where(ends[1] - ends[0] >= np.ptp(self.bounds), everything, between + everything * (low > high))

    def _table_entropies(self) -> Array:
        return -np.sum(self._table * np.log(np.where(self._table > 0, self._table, 1)), axis=1)


def discrete_quantiles(values: Array, shares: Array, q: Array) -> Array:
    """The least value at which each row of shares has summed to each entry of the one row of q."""
    reached = np.maximum(q[0] - SUM_ERROR, np.finfo(np.float64).tiny)
    return values[np.minimum([np.searchsorted(row, reached) for row in shares.cumsum(axis=1)], len(values) - 1)]


def mixed_quantiles(values: Array, shares: Array, below: Array, ppf: Callable[[Array], Array], q: Array) -> Array:
    """The same with a continuous part, whose cdf at the atoms is `below`, and whose quantile function is `ppf`."""
    passed = np.pad(shares[:, :-1].cumsum(axis=1), [(0, 0), (1, 0)])
    tops = passed[:, 1:] + shares[:, -1:] * below  # the cdf at each atom
    count = np.array([np.searchsorted(row, q[0] - SUM_ERROR) for row in tops])  # of the atoms wholly below q
    within = (q - np.take_along_axis(passed, count, axis=1)) / shares[:, -1:]
    on_atom = within >= np.take_along_axis(np.pad(below, [(0, 0), (0, 1)], constant_values=np.inf), count, axis=1)
    previous, following = np.append(-np.inf, values)[count], np.append(values, np.inf)[count]
    return np.where(
        on_atom, following, np.clip(ppf(np.clip(within, LEAST_SHARE, 1 - LEAST_SHARE)), previous, following)
    )


def step_cells(atoms: Atoms, x: Array) -> tuple[Indices, Indices, float]:
    """For discrete data: the first and past the last atom in the cell of each x, and the width of the cells.

    They are centred on the points of the grid. Without one, they are as wide as the least gap between atoms.
    """
    values, period = atoms.values, atoms.bounds[1] - atoms.bounds[0] if atoms.periodic else math.inf
    gaps, x = np.diff(values, append=values[0] + period), wrap_into_period(atoms.axis, x)
    step = atoms.step or (float(gaps.min()) if np.isfinite(gaps).any() else 1.0)
    if atoms.periodic:  # onto the turn that starts where the first atom's cell does
        x = wrap_into_period(PeriodicAxis(values[0] - step / 2, values[0] - step / 2 + period), x)
    with np.errstate(over="ignore"):
        places, wanted = (values - values[0]) / step, (x - values[0]) / step
    if atoms.step:
        places, wanted = np.floor(places + 0.5), np.floor(wanted + 0.5)
        wanted = np.clip(wanted, 0, round(period / step) - 1) if atoms.periodic else wanted
    return (
        np.searchsorted(places, wanted - 0.5, side="right"),
        np.searchsorted(places, wanted + 0.5, side="right"),
        step,
    )


def log_step_density(atoms: Atoms, shares: Array, x: Array) -> Array:
    """For discrete data: the log of the probability per step around each x, for each row of shares.

    One observation's worth of probability is spread as widely as the data by a Cauchy law, or evenly over a period,
    so that a value that has not been seen has a finite score.
    """
    first, last, step = step_cells(atoms, x)
    below = np.pad(shares.cumsum(axis=1), [(0, 0), (1, 0)])
    seen = atoms.values[atoms.weights > 0]
    scale = (np.ptp(seen) + step) / 2
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
        spread = -math.log(math.pi * scale) - 2 * np.log(np.hypot(1, (x - (seen[0] + np.ptp(seen) / 2)) / scale))
        spread = np.full(len(x), -math.log(np.ptp(atoms.bounds))) if atoms.periodic else spread
        total = atoms.weights.sum()
        heights = np.logaddexp(np.log(total * (below[:, last] - below[:, first])) - math.log(step), spread)
    return np.select([np.isnan(x), atoms.axis.outside(x)], [np.nan, -np.inf], heights - math.log(total + 1))
