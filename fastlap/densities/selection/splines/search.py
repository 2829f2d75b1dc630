"""Fits a spline on one axis under every family of penalties, and adds knots while the evidence gains by them."""

import functools
import math
import statistics

import numpy as np

from fastlap._util.tally import tally
from fastlap._util.threads import in_parallel
from fastlap._util.types import Array
from fastlap.bases import Dictionary
from fastlap.bases.axes import Axis
from fastlap.bases.moments import equivalent_points, moments_on_axis
from fastlap.bases.spline import AdaptedSpline, PeriodicSpline
from fastlap.densities.data.observations import Observations
from fastlap.densities.data.placement import place
from fastlap.densities.data.sketch import Sketch
from fastlap.densities.data.ties import Ties
from fastlap.densities.model.likelihoods import Likelihood
from fastlap.densities.selection.smoothness.evidence import Setting, total_evidence
from fastlap.densities.selection.smoothness.penalties import SplineFamily, steady
from fastlap.densities.selection.smoothness.roughness import Differences, SplineDifferences, measures_of
from fastlap.densities.selection.splines.knot_spacing import TYPICAL_SIZE
from fastlap.densities.selection.splines.knots import FINEST, Mesh

ORDERS = (1, 2, 3)
MAX_INTERVALS, MAX_ROUNDS = 320, 10
HOPELESS, HOPE_PER_MISFIT = 30.0, 15.0  # nats behind the best, at which a family is not tried on more knots
MANY_SPLINES, MANY_ROWS = 80, 1e5  # past either, an ascent is long enough for threads to gain
WORTHWHILE = 1.0  # nats of evidence, for more knots


class Search:
    """The data are read once, whatever the knots."""

    def __init__(self, observations: Observations, axis: Axis, sketch: Sketch, ties: Ties, threads: int) -> None:
        self._threads = threads
        summarise, self._power = functools.partial(moments_on_axis, FINEST, 3), 1 / ties.repeats
        self._placement, moments = place(observations, axis, ties.rounding, TYPICAL_SIZE, summarise)
        bins = np.flatnonzero(moments[:, 0] > 1e-9)
        offsets, weights = equivalent_points(moments[bins])
        points = (bins[:, None] + offsets) / FINEST
        self._points = [(points.ravel(), weights.ravel())] if len(bins) else []
        self._mesh = Mesh(axis, *self._ranks(points, weights), sketch, ties)

    def run(self) -> list[Setting]:
        """The fits on the best knots."""
        basis = self._mesh.spline(self._mesh.first())
        settings = self._fit(basis, [], tried := np.empty((0, 2)))
        for _ in range(MAX_ROUNDS if settings else 0):
            best = max(settings, key=lambda setting: setting.log_evidence)
            misfits = self._mesh.misfits(basis, best.mode)
            # One that outlives its knots and its rough start was put down to chance, and would be again.
            misfits = misfits[~(misfits[:, None] == tried).all(axis=2).any(axis=1)]
            breaks = self._mesh.refined(basis.breaks, _family(best).differences.places, best.freedom, misfits)
            while len(breaks) > MAX_INTERVALS and len(misfits):
                misfits = misfits[: len(misfits) // 2]
                breaks = self._mesh.refined(basis.breaks, _family(best).differences.places, best.freedom, misfits)
            if len(breaks) > MAX_INTERVALS or (len(breaks) == len(basis.breaks) and not len(misfits)):
                break
            basis = self._mesh.spline(breaks)
            finer = self._fit(basis, settings, misfits)
            if total_evidence(finer) < total_evidence(settings) + WORTHWHILE:
                break
            settings, tried = finer, np.vstack([tried, misfits])
        return settings

    def _fit(self, basis: AdaptedSpline | PeriodicSpline, earlier: list[Setting], misfits: Array) -> list[Setting]:
        likelihood = Likelihood(self._placement, basis, basis.statistics(self._points), self._power)
        best, differences_of = total_evidence(earlier), measures_of(likelihood)
        alike = {
            order: [one for one in earlier if _family(one).differences.order == order] for order in _orders(likelihood)
        }
        hopeless = best - HOPELESS - HOPE_PER_MISFIT * len(misfits)
        orders = [order for order in alike if not earlier or total_evidence(alike[order]) > hopeless]

        def fit(order: int) -> list[Setting]:
            evidence = total_evidence([one for one in alike[order] if not _family(one).varying])
            with_steady = not earlier or evidence > best - HOPELESS
            return _fit_order(likelihood, differences_of(order), alike[order], misfits, with_steady)

        large = basis.size > MANY_SPLINES or likelihood.total > MANY_ROWS
        found = in_parallel(fit, orders[::-1], self._threads if large else 1)  # the slowest first
        return [setting for settings in found[::-1] for setting in settings]

    def _ranks(self, points: Array, weights: Array) -> tuple[Array, Array]:
        """Places in u, and how many observations lie below each. Rounded ones are spread over their intervals."""
        counts, cells = weights.sum(axis=1), self._placement.counts
        exact = (points * weights).sum(axis=1)[counts > 1e-9] / counts[counts > 1e-9]
        counts, (lows, highs) = counts[counts > 1e-9], self._placement.edges
        rates, wrapped = cells / ((highs - lows) % 1 + (highs - lows == 1)), highs < lows
        rows = [(exact, counts, 0), (lows, 0, rates), (highs, 0, -rates), (0 * lows[wrapped], 0, rates[wrapped])]
        u, jumps, turns = np.hstack([np.broadcast_arrays(*row) for row in rows])
        (places, jumps), (_, turns) = tally(u, jumps, 1e-9), tally(u, turns, 1e-9)
        return places, np.append(0, (turns.cumsum()[:-1] * np.diff(places)).cumsum()) + jumps.cumsum() - jumps / 2


def _fit_order(
    likelihood: Likelihood, differences: Differences, earlier: list[Setting], misfits: Array, with_steady: bool
) -> list[Setting]:
    """It starts from the best earlier fit, but rough at the misfits, since the evidence has a peak for each."""
    basis = likelihood.basis
    assert isinstance(differences, SplineDifferences)
    assert isinstance(basis, AdaptedSpline | PeriodicSpline)
    theta = math.log(likelihood.total / basis.size) - differences.offsets
    start: Array = np.zeros(basis.size)
    if earlier:
        last = max(earlier, key=lambda setting: setting.log_evidence)
        places, start = _family(last).differences.places, _carried(last, basis)
        theta = np.interp(differences.places, places, np.broadcast_to(last.theta, len(places)))
    for low, high in misfits:
        near = np.abs(differences.places - (low + high) / 2) < 1.5 * (high - low)
        theta[near] = -differences.offsets[near]
    if varying := SplineFamily(differences, True).climb(likelihood, theta, start):
        theta, start = varying.theta, varying.mode
    level = np.array([statistics.median(theta.tolist())])
    found = varying, with_steady and steady(differences).climb(likelihood, level, start)
    return [setting for setting in found if setting]


def fit_given(likelihood: Likelihood) -> list[Setting]:
    """For a basis that the caller chose: one weight for each order of its own roughness."""
    settings, start = [], np.zeros(likelihood.basis.size)
    for differences in map(
        measures_of(likelihood), [0] if isinstance(likelihood.basis, Dictionary) else _orders(likelihood)
    ):
        theta = np.array([differences.weighting.invisible - 3 * differences.order])
        settings.append(steady(differences).climb(likelihood, theta, start))
    return [setting for setting in settings if setting]


def _orders(likelihood: Likelihood) -> list[int]:
    """The data must pin down the trends that a penalty leaves free: order - 1 of them, with a value to spare."""
    basis = likelihood.basis
    sizes = [factor.size for factor in getattr(basis, "factors", [basis])]
    highest = min(*sizes, likelihood.cells if likelihood.cells and not likelihood.placement.exact else basis.size) - 1
    return [order for order in ORDERS if order <= max(highest, 1)]


def _carried(setting: Setting, basis: AdaptedSpline | PeriodicSpline) -> Array:
    """The same curve on more knots, by interpolation."""
    return np.linalg.solve(basis.at(basis.sites), setting.likelihood.basis.series(basis.sites, setting.mode))


def _family(setting: Setting) -> SplineFamily:
    assert isinstance(setting.family, SplineFamily)
    return setting.family
