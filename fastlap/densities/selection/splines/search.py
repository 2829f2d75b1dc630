"""Fits a spline on one axis under every family of penalties, and adds knots while the evidence gains by them."""

import functools
import math
import statistics

import numpy as np

from fastlap._util.tally import sums_before, tally
from fastlap._util.threads import in_parallel
from fastlap._util.types import Array
from fastlap.bases.axes import Axis
from fastlap.bases.moments import equivalent_points, moments_on_axis
from fastlap.densities.data.column import Column
from fastlap.densities.data.observations import Observations
from fastlap.densities.data.placement import Placement, place
from fastlap.densities.data.sketch import COUNT_ROUNDING
from fastlap.densities.model.likelihoods import Likelihood
from fastlap.densities.selection.smoothness.evidence import (
    WORTHWHILE_EVIDENCE,
    FittedFamily,
    most_probable,
    total_evidence,
)
from fastlap.densities.selection.smoothness.penalties import SplinePenalty, usable_orders
from fastlap.densities.selection.smoothness.roughness import Spline, SplineDifferences, spline_differences
from fastlap.densities.selection.splines.knot_spacing import TYPICAL_SIZE
from fastlap.densities.selection.splines.knots import FINEST_BINS, KnotPlacer

DEGREE = 3
# Places in u that are closer than this are one, but for rounding error.
SAME_PLACE = 1e-9

# These limit the time. A step for a varying penalty factors a matrix with a row for each knot.
MAX_INTERVALS = 320
MAX_ROUNDS = 10
# A family that is this many nats behind the best is not tried on more knots. It has no weight in the average, and
# seldom catches up. Each misfit that the new knots may mend allows it this many more.
HOPELESS = 30.0
HOPE_PER_MISFIT = 15.0
# A fit starts rough within this many lengths of the middle of a misfit: on the stretch itself and one to each side.
ROUGH_REACH = 1.5
# Past either of these, the fit of one order takes long enough for threads to gain.
MANY_SPLINES = 80
MANY_ROWS = 1e5

# Between two nodes of the quadrature, a curve may rise this many nats above both. A normal peak that does so has an sd
# of half their distance, and the rule still finds its mass to about 2%.
MAX_HIDDEN_RISE = 0.5
# That is checked at this many quantiles of the data, so in any cluster that holds 0.2% of them.
CHECKED_QUANTILES = 512

NO_STRETCHES = np.empty((0, 2))


class SplineSearch:
    """The search for knots on one axis.

    The data are read once, into cubic moments in fine bins. Knots lie on the edges of those bins, so the moments give
    the exact sufficient statistics of every spline that is tried.
    """

    def __init__(self, column: Column, sample: Observations, axis: Axis, threads: int) -> None:
        """`sample` is the column's observations, or what stands in for them on this axis."""
        self._threads = threads
        self._power = 1 / column.ties.repeats
        summarise = functools.partial(moments_on_axis, FINEST_BINS, DEGREE)
        placement, moments = place(sample, axis, column.ties.rounding, TYPICAL_SIZE, summarise)
        self._placement = placement.with_censored(column.censored, axis)
        bins = np.flatnonzero(moments[:, 0] > COUNT_ROUNDING)
        offsets, weights = equivalent_points(moments[bins])
        points = (bins[:, None] + offsets) / FINEST_BINS
        self._points = [(points.ravel(), weights.ravel())] if len(bins) else []
        places, ranks = _empirical_ranks(points, weights, self._placement)
        self._places, self._ranks = places, ranks
        self._knots = KnotPlacer(axis, places, ranks, column)

    def run(self) -> list[FittedFamily]:
        """The fit of each family on the best knots. There are none if no family has a mode."""
        basis = self._knots.spline(self._knots.first_breaks())
        fits = self._fit_families(basis, [], NO_STRETCHES)
        if not fits:
            return []
        tried = NO_STRETCHES
        for _ in range(MAX_ROUNDS):
            best = most_probable(fits)
            # A misfit that outlived its new knots and its rough start was put down to chance, and would be again.
            misfits = _without_rows(self._knots.misfits(basis, best.mode), tried)
            breaks, misfits = self._finer_breaks(basis, best, misfits)
            if len(breaks) > MAX_INTERVALS or (len(breaks) == len(basis.breaks) and not len(misfits)):
                break
            basis = self._knots.spline(breaks)
            finer_fits = self._fit_families(basis, fits, misfits)
            if total_evidence(finer_fits) < total_evidence(fits) + WORTHWHILE_EVIDENCE:
                break
            fits = finer_fits
            tried = np.vstack([tried, misfits])
        return fits

    def _finer_breaks(self, basis: Spline, best: FittedFamily, misfits: Array) -> tuple[Array, Array]:
        """The next knots, and the misfits that they serve. The weakest are dropped until the knots are few enough."""
        places = _penalty(best).differences.places
        breaks = self._knots.refined(basis.breaks, places, best.degrees_of_freedom, misfits)
        while len(breaks) > MAX_INTERVALS and len(misfits):
            misfits = misfits[: len(misfits) // 2]
            breaks = self._knots.refined(basis.breaks, places, best.degrees_of_freedom, misfits)
        return breaks, misfits

    def _fit_families(self, basis: Spline, earlier: list[FittedFamily], misfits: Array) -> list[FittedFamily]:
        """Fit the families that the `earlier` fits, on fewer knots, leave any hope for."""
        likelihood = Likelihood(self._placement, basis, basis.statistics(self._points), self._power)
        differences_of = spline_differences(likelihood, basis)
        best = total_evidence(earlier)

        def earlier_of(order: int) -> list[FittedFamily]:
            return [fit for fit in earlier if _penalty(fit).differences.order == order]

        def fit_order(order: int) -> list[FittedFamily]:
            alike = earlier_of(order)
            constant = [fit for fit in alike if not _penalty(fit).varying]
            with_constant = not earlier or total_evidence(constant) > best - HOPELESS
            return _fit_one_order(likelihood, basis, differences_of(order), alike, misfits, with_constant)

        orders = usable_orders(likelihood)
        if earlier:
            hopeless = best - HOPELESS - HOPE_PER_MISFIT * len(misfits)
            orders = [order for order in orders if total_evidence(earlier_of(order)) > hopeless]
        is_large = basis.size > MANY_SPLINES or likelihood.total > MANY_ROWS
        slowest_first = in_parallel(fit_order, orders[::-1], self._threads if is_large else 1)
        return [fit for fits in slowest_first[::-1] for fit in fits]

    def is_resolved(self, fit: FittedFamily) -> bool:
        """Whether the quadrature sees the fitted curve wherever the data lie, so that the evidence can be believed.

        If the map squeezes a cluster between two nodes, a curve can rise there without limit at no cost in its
        integral. Its evidence is then far above that of any honest fit.
        """
        likelihood, nodes = fit.likelihood, fit.likelihood.rule.points
        # The rule may have been refined after this mode was found. A penalty only lowers the log-likelihood, so if the
        # log posterior was above what this rule gives for that, the earlier rule missed some mass.
        if likelihood.target(fit.mode, 0)[0] < fit.log_posterior - WORTHWHILE_EVIDENCE:
            return False
        at_nodes = likelihood.basis.series(nodes, fit.mode)
        higher_neighbours = np.maximum(np.append(at_nodes[0], at_nodes), np.append(at_nodes, at_nodes[-1]))
        quantiles = self._places[np.searchsorted(self._ranks, np.linspace(0, self._ranks[-1], CHECKED_QUANTILES))]
        rises = likelihood.basis.series(quantiles, fit.mode) - higher_neighbours[np.searchsorted(nodes, quantiles)]
        return bool(rises.max() < MAX_HIDDEN_RISE)


def _fit_one_order(
    likelihood: Likelihood,
    basis: Spline,
    differences: SplineDifferences,
    earlier: list[FittedFamily],
    misfits: Array,
    with_constant: bool,
) -> list[FittedFamily]:
    """Fit the varying penalty of one order, and then the constant one from where that ended."""
    theta: Array
    start: Array
    if earlier:
        last = most_probable(earlier)
        last_places = _penalty(last).differences.places
        theta = np.interp(differences.places, last_places, np.broadcast_to(last.theta, len(last_places)))
        start = _same_curve_on(basis, last)
    else:
        # Each difference gets the precision that the data give to one spline.
        theta = math.log(likelihood.total / basis.size) - differences.log_scales
        start = np.zeros(basis.size)
    # The evidence has one peak that smooths over a misfit and one that follows it. Unit precisions lead to the second.
    for low, high in misfits:
        near = np.abs(differences.places - (low + high) / 2) < ROUGH_REACH * (high - low)
        theta[near] = -differences.log_scales[near]

    fits = []
    varying = SplinePenalty(differences, varying=True).fit(likelihood, theta, start)
    if varying is not None:
        fits.append(varying)
        theta, start = varying.theta, varying.mode
    if with_constant:
        log_weight = np.array([statistics.median(theta.tolist())])
        constant = SplinePenalty(differences, varying=False).fit(likelihood, log_weight, start)
        if constant is not None:
            fits.append(constant)
    return fits


def _empirical_ranks(points: Array, weights: Array, placement: Placement) -> tuple[Array, Array]:
    """Ascending places in u, and how many observations that are not censored lie below each.

    The count jumps at the mean of each bin of exact observations, and rises steadily across each rounding interval.
    """
    counts = weights.sum(axis=1)
    occupied = counts > COUNT_ROUNDING
    means = (points * weights).sum(axis=1)[occupied] / counts[occupied]
    if not placement.rounded:
        places, jumps = tally(means, counts[occupied], SAME_PLACE)
        return places, jumps.cumsum() - jumps / 2

    lows, highs = placement.edges[:, : placement.rounded]
    wraps = highs < lows  # across the seam of a period, so the interval starts again at zero
    rates = placement.counts[: placement.rounded] / np.where(highs - lows == 1, 1, (highs - lows) % 1)
    u = np.concatenate([means, lows, highs, np.zeros(np.count_nonzero(wraps))])
    jumps = np.append(counts[occupied], np.zeros(len(u) - len(means)))
    rate_changes = np.concatenate([np.zeros(len(means)), rates, -rates, rates[wraps]])

    places, jumps = tally(u, jumps, SAME_PLACE)
    _, rate_changes = tally(u, rate_changes, SAME_PLACE)
    rounded_below = sums_before(rate_changes.cumsum()[:-1] * np.diff(places))
    return places, rounded_below + jumps.cumsum() - jumps / 2


def _same_curve_on(basis: Spline, fit: FittedFamily) -> Array:
    """The coefficients of a fitted curve on more knots, by interpolation."""
    return np.linalg.solve(basis.at(basis.sites), fit.likelihood.basis.series(basis.sites, fit.mode))


def _without_rows(rows: Array, unwanted: Array) -> Array:
    return rows[~(rows[:, None] == unwanted).all(axis=2).any(axis=1)]


def _penalty(fit: FittedFamily) -> SplinePenalty:
    assert isinstance(fit.family, SplinePenalty)
    return fit.family
