"""Families of roughness penalties, whose parameters say how smooth a log density is, overall or from place to place."""

import math

import numpy as np

from fastlap._core.density.banded_newton import PenaltyTerms
from fastlap._core.density.spline_evidence import SplineEvidence
from fastlap._util.types import Array
from fastlap.densities.model.likelihoods import Likelihood
from fastlap.densities.selection.smoothness.dense_family import DenseFamily, Member
from fastlap.densities.selection.smoothness.evidence import Fit, PriorFamily, Setting, find_mode
from fastlap.densities.selection.smoothness.roughness import Differences, SplineDifferences


class Steady(DenseFamily):
    """One log weight for the whole curve, on any basis."""

    def __init__(self, differences: Differences) -> None:
        self._differences, self.label = differences, f"order {differences.order}"

    def at(self, theta: Array) -> Member:
        differences = self._differences
        precisions, slopes = differences.weighting.precisions(theta[0])
        log_determinant = differences.log_volume + float(np.log(precisions).sum())
        return Member(differences.form(precisions), log_determinant, differences.root(precisions), slopes[:, None])

    def log_prior(self, theta: Array) -> tuple[float, Array, Array]:
        value, slope, curvature = self._differences.weighting.level_prior(theta[0])
        return value, np.array([slope]), np.array([[curvature]])


class SplineFamily(PriorFamily):
    """One log weight for a spline; or if `varying`, a random walk over its knots, which so moves fastest where they
    are dense.
    """

    def __init__(self, differences: SplineDifferences, varying: bool) -> None:
        self.differences, self.varying = differences, varying
        self.label = f"order {differences.order}{', varying' * varying}"

    def climb(self, likelihood: Likelihood, theta: Array, start: Array) -> Setting | None:
        differences = self.differences

        def rescue(precisions: Array, start: Array) -> tuple[PenaltyTerms, Array] | None:
            """Rounded data are not log-concave, and the quadrature may be too coarse."""
            nonlocal likelihood
            likelihood, optimum = find_mode(likelihood, differences.form(precisions), start)
            return (differences.compile(likelihood), optimum.point) if optimum else None

        prior = differences.weighting, self.varying, differences.cycle, differences.log_volume
        evidence = SplineEvidence(differences.compile(likelihood), *prior, start, rescue)
        theta, peak = evidence.ascend(theta)
        if peak == -math.inf:
            return None
        mode, precisions, slopes, z, learnt, responses, curvature = evidence.kept()
        mode = mode - likelihood.basis_sums @ mode / likelihood.basis_sums.sum()
        parts = z, learnt, responses, slopes if self.varying else slopes[:, None], curvature
        fit = Fit(likelihood, mode, evidence.height, *parts, lambda: differences.form(precisions).precision)
        return self._setting(theta, peak, fit)


def steady(differences: Differences) -> PriorFamily:
    return SplineFamily(differences, False) if isinstance(differences, SplineDifferences) else Steady(differences)
