"""The choice of smoothness, against direct computation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import fastlap as fl
from fastlap._core.density.ascent import PythonSurface
from fastlap._core.density.spline_evidence import SplineEvidence
from fastlap.bases.axes import Axis, PeriodicAxis
from fastlap.bases.spline import AdaptedSpline, PeriodicSpline
from fastlap.bases.waves import Waves
from fastlap.densities.data.placement import Rounding
from fastlap.densities.data.reading import read_sample
from fastlap.densities.model.likelihoods import Likelihood
from fastlap.densities.selection.smoothness.averaging import (
    EVIDENCE_POWER_FOR_BANDS,
    PENALTY_SHARE_FOR_BANDS,
    AveragedModel,
)
from fastlap.densities.selection.smoothness.penalties import ConstantPenalty, SplinePenalty
from fastlap.densities.selection.smoothness.roughness import Differences, spline_differences, uniform_moments
from fastlap.densities.selection.tensors.matern import MaternFamily
from support import reference

BREAKS = np.array([0, 1, 2, 3, 3.5, 4, 4.5, 5, 6, 7, 8]) / 8


def likelihood_of(rng, periodic=False, n=3000, resolution=None, basis=None):
    basis = basis or (PeriodicSpline(BREAKS, PeriodicAxis(0, 1)) if periodic else AdaptedSpline(BREAKS, Axis(0, 1)))
    x = np.append(rng.random(n), rng.beta(12, 12, n // 2))
    x = x if resolution is None else resolution * np.round(x / resolution)
    return Likelihood.of(read_sample(x, None, None), basis, Rounding(resolution))


def dense_laplace(likelihood, form):
    return fl.laplace(fl.LogDensity.from_likelihood(likelihood, fl.priors.Normal(precision=form.precision)))


def assert_consistent(family, theta, v):
    """The determinant is the precision's, and the rest gives the derivatives of the log prior of v."""
    prior = family.at(theta)
    assert prior.log_determinant == pytest.approx(np.linalg.slogdet(prior.form.precision)[1], abs=1e-6)

    def log_prior(theta):
        found = family.at(theta)
        return (found.log_determinant - v @ found.form.precision @ v) / 2

    slopes = (1 - prior.standardised(v) ** 2) @ prior.jacobian / 2
    assert_allclose(slopes, reference.central_differences(log_prior, theta), rtol=1e-5, atol=1e-5)
    differences = reference.central_differences(lambda theta: family.log_prior(theta)[0], theta)
    assert_allclose(family.log_prior(theta)[1], differences, atol=1e-6)


@pytest.mark.parametrize("resolution", [None, 1 / 12])
@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("order", [1, 2, 3])
def test_the_banded_evidence_against_dense_algebra(order, periodic, resolution, rng):
    likelihood = likelihood_of(rng, periodic, resolution=resolution)
    differences = spline_differences(likelihood, likelihood.basis)(order)
    prior = differences.weights, True, differences.cycle, differences.log_determinant_at_unit
    evidence = SplineEvidence(differences.compile(likelihood), *prior, np.zeros(likelihood.basis.size), lambda *_: None)
    theta, value = evidence.ascend(3 - differences.log_scales)
    mode, _, precisions, slopes, z, variance_reduction, covariance_with_z, _ = evidence.accepted()

    def log_prior(theta):
        steps = np.diff(np.append(theta, theta[:1]) if periodic else theta) / 2
        walk = -steps @ steps / 2 - (len(theta) - 1) * np.log(2)
        if periodic:
            walk += np.log(len(theta)) / 2
        return walk + differences.weights.log_prior(theta.mean())[0]

    lap = dense_laplace(likelihood, differences.prior(precisions))
    assert value + likelihood.log_constant == pytest.approx(lap.log_evidence + log_prior(theta), abs=0.01)
    assert np.ptp(mode - lap.mode) < 1e-3 * lap.sd.min()

    # With the likelihood's curvature held fixed, these are the evidence's slopes and the mode's moves.
    curvature, levelled = -likelihood.target(lap.mode, 2)[2], np.eye(len(mode)) - 1 / len(mode)

    def quadratic(rho):
        matrix = differences.prior(np.exp(rho)).precision
        peak = np.linalg.solve(curvature + matrix, lap.precision @ lap.mode)
        volumes = np.linalg.slogdet(matrix)[1] - np.linalg.slogdet(curvature + matrix)[1]
        return np.append(levelled @ peak, (volumes + peak @ lap.precision @ lap.mode) / 2)

    rho, step = np.log(precisions), 1e-3
    moves = np.array([quadratic(rho + e) - quadratic(rho - e) for e in step * np.eye(len(rho))]).T / (2 * step)
    assert_allclose((np.diagonal(variance_reduction) - z * z) / 2, moves[-1], atol=2e-3)
    assert_allclose(-levelled @ covariance_with_z * z, moves[:-1], atol=1e-3)
    gradient = slopes * moves[-1] + reference.central_differences(log_prior, theta)
    assert np.abs(gradient).max() < 0.15  # the ascent stops at a decrement of 0.02, and no curvature is much above one


def test_the_dense_families(rng):
    basis = fl.bases.Tensor(Waves(5, Axis(0, 1)), fl.bases.Fourier(4, PeriodicAxis(0, 1)))
    family = MaternFamily(basis.factors, 10**4)
    assert_consistent(family, family.prior_means + rng.normal(size=6) / 2, rng.normal(size=basis.size) / 10)
    likelihood = likelihood_of(rng, basis=fl.bases.BSpline(9, (0, 1)))
    penalty = likelihood.basis.roughness(2)
    differences = Differences(likelihood, 2, uniform_moments(likelihood)[1], penalty.root(), penalty.trends)
    assert_consistent(ConstantPenalty(differences), np.array([1.5]), rng.normal(size=9))


def test_the_averaged_model_has_the_mean_evidence_and_widened_covariance_of_the_mixture(rng):
    likelihood = likelihood_of(rng)
    differences_of = spline_differences(likelihood, likelihood.basis)
    families = [SplinePenalty(differences_of(order), varying=False) for order in (1, 2, 3)]
    start = np.zeros(likelihood.basis.size)
    fits = [family.fit(likelihood, -family.differences.log_scales[:1], start) for family in families]

    def by_dense_algebra(family, log_weight):
        """The log evidence, the mode and the widened covariance at one log weight."""
        weights = family.differences.weights
        prior = family.differences.prior(weights.precisions(log_weight)[0])
        lap = dense_laplace(likelihood, prior)
        log_evidence = lap.log_evidence + weights.log_prior(log_weight)[0] - np.log(2 * np.pi) / 2
        widened = np.linalg.inv(np.linalg.inv(lap.cov) - (1 - PENALTY_SHARE_FOR_BANDS) * prior.precision)
        return log_evidence, lap.mode, widened

    for fit in fits:
        bracket = fit.theta + np.arange(2)
        peak = optimize.minimize_scalar(lambda theta, family=fit.family: -by_dense_algebra(family, theta)[0], bracket).x
        assert fit.theta[0] == pytest.approx(peak, abs=0.1)  # a fifth of its sd

    spacing = 0.25
    grid = [by_dense_algebra(fit.family, fit.theta[0] + step) for fit in fits for step in np.arange(-4, 4, spacing)]
    log_evidences, means, covs = map(np.array, zip(*grid, strict=True))
    weights = special.softmax(log_evidences)
    family_shares = weights.reshape(len(fits), -1).sum(axis=1).repeat(len(grid) // len(fits))
    tempered = weights * family_shares ** (EVIDENCE_POWER_FOR_BANDS - 1)
    gaps = means - weights @ means
    cov = np.average(covs + gaps[:, :, None] * gaps[:, None, :], axis=0, weights=tempered)

    lap = fl.laplace(AveragedModel.of(fits, 1).as_log_density())
    assert lap.log_evidence == pytest.approx(special.logsumexp(log_evidences) + np.log(spacing), abs=0.1)
    assert np.all(np.abs(lap.mode - weights @ means) < 0.1 * lap.sd)
    assert_allclose(lap.sd, np.sqrt(np.diagonal(cov)), rtol=0.1)


def ascend_parabola(start, curvature_error=1.0, wall=np.inf):
    """Climb -|theta - 1|^2 / 2, whose curvature is misstated by a factor, and which has no value beyond a wall."""
    trials = []

    def evaluate(theta):
        trials.append(theta)
        return -np.sum((theta - 1) ** 2) / 2 if theta.max() < wall else -np.inf

    def accept():
        gradient = 1 - trials[-1]
        return gradient, gradient / curvature_error

    return PythonSurface(len(start), evaluate, accept).ascend(start)


@pytest.mark.parametrize("wall", [np.inf, 1.3])
@pytest.mark.parametrize("curvature_error", [1 / 3, 1, 3])
def test_the_ascent_finds_a_peak_from_a_rough_curvature(curvature_error, wall):
    theta, value = ascend_parabola(np.array([-20.0, 0.0, -3.0]), curvature_error, wall)
    assert value == pytest.approx(-np.sum((theta - 1) ** 2) / 2)
    assert_allclose(theta, 1, atol=0.2)  # a fifth of an sd


def test_the_ascent_reports_a_start_without_a_fit():
    assert ascend_parabola(np.array([2.0]), wall=1.3)[1] == -np.inf


def test_a_start_beyond_the_banded_steps_falls_back_to_the_general_method(rng):
    likelihood = likelihood_of(rng, resolution=1 / 12)
    differences = spline_differences(likelihood, likelihood.basis)(2)
    theta, wild = -differences.log_scales[:1], 10 * (-1.0) ** np.arange(likelihood.basis.size)
    prior = differences.weights, False, differences.cycle, differences.log_determinant_at_unit
    unaided = SplineEvidence(differences.compile(likelihood), *prior, wild, lambda *_: None)
    assert unaided.ascend(theta)[1] == -np.inf

    family = SplinePenalty(differences, varying=False)
    from_wild, from_flat = family.fit(likelihood, theta, wild), family.fit(likelihood, theta, 0 * wild)
    assert from_wild.log_evidence == pytest.approx(from_flat.log_evidence, abs=0.01)
    assert_allclose(from_wild.mode, from_flat.mode, atol=0.01)
