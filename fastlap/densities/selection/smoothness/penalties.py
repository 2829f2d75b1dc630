"""Families of roughness penalties, whose parameters say how smooth a log density is, overall or from place to place."""

import math

import numpy as np

from fastlap._core.density.banded_newton import NEAR_MODE, PenaltyTerms
from fastlap._core.density.spline_evidence import SplineEvidence
from fastlap._core.optimise.newton import Optimum, Outcome, maximise
from fastlap._core.targets.target import Penalised
from fastlap._util.types import Array
from fastlap.bases import Dictionary
from fastlap.bases.rules import MAX_NODES
from fastlap.densities.model.likelihoods import Likelihood
from fastlap.densities.selection.smoothness.dense_family import DenseFamily, FamilyMember
from fastlap.densities.selection.smoothness.evidence import ConditionalFit, FittedFamily, PriorFamily, mode_if_any
from fastlap.densities.selection.smoothness.roughness import (
    DictionaryDifferences,
    Differences,
    Spline,
    SplineDifferences,
    spline_differences,
    uniform_moments,
)
from fastlap.priors.gaussian_form import GaussianForm

# The derivatives that may be penalised. A cubic spline has no higher one.
ORDERS = (1, 2, 3)
# On a given basis, the search starts this far, for each order, below the log weight at which the data begin to see
# any roughness. A higher order needs a lower weight to let as many functions through. It is not critical.
START_BELOW_INVISIBLE = 3


class ConstantPenalty(DenseFamily):
    """One log weight for the whole curve, on any basis."""

    def __init__(self, differences: Differences) -> None:
        self.differences = differences
        self.label = f"order {differences.order}"

    def at(self, theta: Array) -> FamilyMember:
        differences = self.differences
        precisions, slopes = differences.weights.precisions(theta[0])
        log_determinant = differences.log_determinant_at_unit + float(np.log(precisions).sum())
        root = differences.root(precisions)
        return FamilyMember(differences.prior(precisions), log_determinant, root, slopes[:, None])

    def log_prior(self, theta: Array) -> tuple[float, Array, Array]:
        value, slope, curvature = self.differences.weights.log_prior(theta[0])
        return value, np.array([slope]), np.array([[curvature]])


class SplinePenalty(PriorFamily):
    """A penalty on a spline, which is fitted by banded algebra in compiled code.

    It has one log weight; or if it is `varying`, one for each difference. Those are a random walk over the knots, and
    so may change fastest where the knots are dense.
    """

    def __init__(self, differences: SplineDifferences, varying: bool) -> None:
        self.differences = differences
        self.varying = varying
        self.label = f"order {differences.order}, varying" if varying else f"order {differences.order}"

    def fit(self, likelihood: Likelihood, theta: Array, start: Array) -> FittedFamily | None:
        differences = self.differences

        def fall_back(precisions: Array, start: Array) -> tuple[PenaltyTerms, Array] | None:
            """Find a mode that the banded steps could not, perhaps on a finer quadrature, which then stays."""
            nonlocal likelihood
            likelihood, optimum = _mode_by_general_newton(likelihood, differences.prior(precisions), start)
            return None if optimum is None else (differences.compile(likelihood), optimum.point)

        evidence = SplineEvidence(
            differences.compile(likelihood),
            differences.weights,
            self.varying,
            differences.cycle,
            differences.log_determinant_at_unit,
            start,
            fall_back,
        )
        theta, peak = evidence.ascend(theta)
        if peak == -math.inf:
            return None

        found = evidence.accepted()
        # The banded steps leave the level free. The prior pins it, so that the curve averages zero over the data.
        level = likelihood.basis_sums @ found.mode / likelihood.basis_sums.sum()
        conditional = ConditionalFit(
            likelihood=likelihood,
            mode=found.mode - level,
            log_posterior=found.log_posterior,
            z=found.z,
            variance_reduction=found.variance_reduction,
            covariance_with_z=found.covariance_with_z,
            jacobian=found.slopes if self.varying else found.slopes[:, None],
            hyperprior_curvature=found.hyperprior_curvature,
            prior_precision=lambda: differences.prior(found.precisions).precision,
        )
        return self._integrated(theta, peak, conditional)


def fit_given_basis(likelihood: Likelihood) -> list[FittedFamily]:
    """Fit a constant penalty of each order, on a basis that the caller chose."""
    fits = []
    for family in _constant_penalties(likelihood):
        differences = family.differences
        theta = np.array([differences.weights.invisible - START_BELOW_INVISIBLE * differences.order])
        fit = family.fit(likelihood, theta, np.zeros(likelihood.basis.size))
        if fit is not None:
            fits.append(fit)
    return fits


def usable_orders(likelihood: Likelihood) -> list[int]:
    """The data must pin down the trends that a penalty leaves free: order - 1 of them, with a value to spare."""
    values = min(factor.size for factor in likelihood.basis.factors)
    if likelihood.cells and not likelihood.placement.exact:
        values = min(values, likelihood.cells)
    return [order for order in ORDERS if order <= max(values - 1, 1)]


def _constant_penalties(likelihood: Likelihood) -> list[ConstantPenalty | SplinePenalty]:
    basis = likelihood.basis
    if isinstance(basis, Spline):  # as the basis of an earlier fit is
        differences_of = spline_differences(likelihood, basis)
        return [SplinePenalty(differences_of(order), varying=False) for order in usable_orders(likelihood)]
    _, cov = uniform_moments(likelihood)
    if isinstance(basis, Dictionary):
        return [ConstantPenalty(DictionaryDifferences(likelihood, cov))]
    penalties = {order: basis.roughness(order) for order in usable_orders(likelihood)}
    return [
        ConstantPenalty(Differences(likelihood, order, cov, penalty.root(), penalty.trends))
        for order, penalty in penalties.items()
    ]


def _mode_by_general_newton(
    likelihood: Likelihood, prior: GaussianForm, start: Array
) -> tuple[Likelihood, Optimum | None]:
    """The general method copes with rounded data, which are not log-concave. If it fails too, refine the quadrature."""
    optimum = maximise(Penalised(likelihood.target, prior.compile()), start, NEAR_MODE)
    if optimum.outcome == Outcome.CONVERGED:
        return likelihood, optimum
    return mode_if_any(likelihood, prior, start, MAX_NODES)
