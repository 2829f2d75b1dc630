"""Fits a spline on one axis under every family of penalties, and adds knots while the evidence gains by them."""

import functools
import math

import numpy as np

from fastlap._tally import tally
from fastlap._types import Array
from fastlap.bases import Dictionary
from fastlap.bases.axes import Axis
from fastlap.bases.moments import bin_moments, equivalent_points
from fastlap.bases.rules import MAX_NODES
from fastlap.bases.spline import AdaptedSpline, PeriodicSpline
from fastlap.inference.density.knots import FINEST, Mesh
from fastlap.inference.density.penalties import Differences, Steady, Varying
from fastlap.inference.density.sketch import Sketch
from fastlap.inference.density.smoothness import Setting, climb, total_evidence
from fastlap.inference.density.spacing import TYPICAL_SIZE
from fastlap.inference.density.ties import Ties
from fastlap.models.likelihoods import Likelihood
from fastlap.models.observations import Observations
from fastlap.models.placement import place

ORDERS = (1, 2, 3)
MAX_INTERVALS, MAX_ROUNDS = 320, 10
HOPELESS, HOPE_PER_MISFIT = 30.0, 15.0  # nats behind the best, at which a family is not tried on more knots
WORTHWHILE = 1.0  # nats of evidence, for more knots


class Search:
    """The data are read once, whatever the knots."""

    def __init__(self, observations: Observations, axis: Axis, sketch: Sketch, ties: Ties) -> None:
        summarise, self._power = functools.partial(bin_moments, FINEST, 3), 1 / ties.repeats
        self._placement, moments = place(observations, axis, ties.rounding, TYPICAL_SIZE, summarise)
        bins = np.flatnonzero(moments[:, 0] > 1e-9)
        offsets, weights = equivalent_points(moments[bins])
        points = (bins[:, None] + offsets) / FINEST
        self._points = [(points.ravel(), weights.ravel())] if len(bins) else []
        self._mesh = Mesh(axis, *self._ranks(points, weights), sketch, ties)

    def run(self) -> list[Setting]:
        """The fits on the best knots."""
        basis = self._mesh.spline(self._mesh.first())
        settings = self._fit(basis, [], np.empty((0, 2)))
        for _ in range(MAX_ROUNDS if settings else 0):
            best = max(settings, key=lambda setting: setting.log_evidence)
            misfits = self._mesh.misfits(basis, best.mode)
            breaks = self._mesh.refined(basis.breaks, _differences(best).places, best.freedom, misfits)
            while len(breaks) > MAX_INTERVALS and len(misfits):
                misfits = misfits[: len(misfits) // 2]
                breaks = self._mesh.refined(basis.breaks, _differences(best).places, best.freedom, misfits)
            if len(breaks) > MAX_INTERVALS or (len(breaks) == len(basis.breaks) and not len(misfits)):
                break
            basis = self._mesh.spline(breaks)
            finer = self._fit(basis, settings, misfits)
            if total_evidence(finer) < total_evidence(settings) + WORTHWHILE:
                break
            settings = finer
        return settings

    def _fit(self, basis: AdaptedSpline | PeriodicSpline, earlier: list[Setting], misfits: Array) -> list[Setting]:
        """Each order starts from its earlier fit, but rough at the misfits, since the evidence has a peak for each."""
        likelihood = Likelihood(self._placement, basis, basis.statistics(self._points), self._power)
        probes = basis.rule().points[::2]
        settings: list[Setting] = []
        hopeless = total_evidence(earlier) - HOPELESS - HOPE_PER_MISFIT * len(misfits)
        for order in _orders(likelihood):
            alike = [setting for setting in earlier if _differences(setting).order == order]
            if earlier and not total_evidence(alike) > hopeless:
                continue
            differences = Differences(likelihood, order)
            start: Array = np.zeros(basis.size)
            theta = math.log(likelihood.total / basis.size) - differences.offsets
            if alike:
                last = max(alike, key=lambda setting: setting.log_evidence)
                table = basis.at(probes)
                start = np.linalg.solve(table.T @ table, last.likelihood.basis.series(probes, last.mode) @ table)
                theta = np.interp(
                    differences.places,
                    _differences(last).places,
                    np.broadcast_to(last.theta, len(_differences(last).places)),
                )
            for low, high in misfits:
                near = np.abs(differences.places - (low + high) / 2) < 1.5 * (high - low)
                theta[near] = -differences.offsets[near]
            if varying := climb(Varying(differences, basis.axis.periodic), likelihood, theta, start):
                settings.append(varying)
                theta, start = varying.theta, varying.mode
            if (
                earlier
                and not total_evidence([s for s in alike if isinstance(s.family, Steady)])
                > total_evidence(earlier) - HOPELESS
            ):
                continue
            if steady := climb(Steady(differences), likelihood, np.median(theta, keepdims=True), start):
                settings.append(steady)
        return settings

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


def fit_given(likelihood: Likelihood) -> list[Setting]:
    """For a basis that the caller chose: one weight for each order of its own roughness."""
    settings = []
    for order in [0] if isinstance(likelihood.basis, Dictionary) else _orders(likelihood):
        differences = Differences(likelihood, order)
        theta = np.array([differences.invisible - 3 * order])
        settings.append(climb(Steady(differences), likelihood, theta, np.zeros(likelihood.basis.size), MAX_NODES))
    return [setting for setting in settings if setting]


def _orders(likelihood: Likelihood) -> list[int]:
    """The data must pin down the trends that a penalty leaves free: order - 1 of them, with a value to spare."""
    basis = likelihood.basis
    sizes = [factor.size for factor in getattr(basis, "factors", [basis])]
    highest = min(*sizes, likelihood.cells if likelihood.cells and not likelihood.placement.exact else basis.size) - 1
    return [order for order in ORDERS if order <= max(highest, 1)]


def _differences(setting: Setting) -> Differences:
    assert isinstance(setting.family, Steady | Varying)
    return setting.family.differences
