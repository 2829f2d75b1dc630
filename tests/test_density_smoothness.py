"""The choice of smoothness, against direct computation."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from scipy import optimize, special

import fastlap as fl
from fastlap.bases.axes import Axis, PeriodicAxis
from fastlap.bases.spline import AdaptedSpline, PeriodicSpline
from fastlap.bases.waves import Waves
from fastlap.inference.density.blend import CAUTION, Blend
from fastlap.inference.density.penalties import Differences, Steady, Varying
from fastlap.inference.density.smoothness import climb
from fastlap.inference.density.spectrum import Spectrum
from fastlap.models.likelihoods import Likelihood
from fastlap.models.observations import read_sample
from fastlap.models.placement import Rounding

BREAKS = np.array([0, 1, 2, 3, 3.5, 4, 4.5, 5, 6, 7, 8]) / 8


def likelihood_of(rng, periodic=False, n=3000):
    basis = PeriodicSpline(BREAKS, PeriodicAxis(0, 1)) if periodic else AdaptedSpline(BREAKS, Axis(0, 1))
    return Likelihood.of(read_sample(np.append(rng.random(n), rng.beta(12, 12, n // 2)), None, None), basis, Rounding())


def assert_consistent(family, theta, v):
    """The determinant is the precision's, and the rest gives the derivatives of the log prior of v."""
    prior = family.at(theta)
    assert prior.log_determinant == pytest.approx(np.linalg.slogdet(prior.form.precision)[1], abs=1e-6)

    def log_prior(theta):
        found = family.at(theta)
        return (found.log_determinant - v @ found.form.precision @ v) / 2

    slopes = (np.diagonal(prior.cov) - prior.standardise(v) ** 2) @ prior.jacobian / 2
    assert_allclose(slopes, reference.central_differences(log_prior, theta), rtol=1e-5, atol=1e-5)
    differences = reference.central_differences(lambda theta: family.log_prior(theta)[0], theta)
    assert_allclose(family.log_prior(theta)[1], differences, atol=1e-6)


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("order", [1, 2, 3])
def test_varying_penalties(order, periodic, rng):
    likelihood = likelihood_of(rng, periodic)
    differences = Differences(likelihood, order)
    theta = rng.normal(size=len(differences.rows)) - differences.offsets
    assert_consistent(Varying(differences, periodic), theta, rng.normal(size=likelihood.basis.size))


def test_the_spectrum(rng):
    basis = fl.bases.Tensor(Waves(5, Axis(0, 1)), fl.bases.Fourier(4, PeriodicAxis(0, 1)))
    family = Spectrum(basis)
    assert_consistent(family, family.means + rng.normal(size=6) / 2, rng.normal(size=basis.size) / 10)


def test_the_blend_has_the_mean_evidence_and_cautious_covariance_of_the_mixture(rng):
    likelihood = likelihood_of(rng)
    families, start = [Steady(Differences(likelihood, order)) for order in (1, 2, 3)], np.zeros(likelihood.basis.size)
    settings = [climb(family, likelihood, -family.differences.offsets[:1], start) for family in families]

    def exact(family, level):
        form = family.at(np.array([level])).form
        lap = fl.laplace(fl.LogDensity.from_likelihood(likelihood, fl.priors.Normal(precision=form.precision)))
        log_evidence = lap.log_evidence + family.log_prior(np.array([level]))[0] - np.log(2 * np.pi) / 2
        return log_evidence, lap.mode, np.linalg.inv(np.linalg.inv(lap.cov) - (1 - CAUTION) * form.precision)

    for setting in settings:
        peak = optimize.minimize_scalar(
            lambda level, f=setting.family: -exact(f, level)[0], setting.theta + np.arange(2)
        ).x
        assert setting.theta[0] == pytest.approx(peak, abs=0.1)  # a fifth of its sd
    grid = [exact(setting.family, setting.theta[0] + step) for setting in settings for step in np.arange(-4, 4, 0.25)]
    logs, means, covs = map(np.array, zip(*grid, strict=True))
    weights = special.softmax(logs)
    shares = weights.reshape(len(settings), -1).sum(axis=1).repeat(len(grid) // len(settings))
    tempered, gaps = weights * shares ** (CAUTION - 1), means - weights @ means
    cov = np.average(covs + gaps[:, :, None] * gaps[:, None, :], axis=0, weights=tempered)

    lap = fl.laplace(Blend.of(settings, 1).model())
    assert lap.log_evidence == pytest.approx(special.logsumexp(logs) + np.log(0.25), abs=0.1)
    assert np.all(np.abs(lap.mode - weights @ means) < 0.1 * lap.sd)
    assert_allclose(lap.sd, np.sqrt(np.diagonal(cov)), rtol=0.1)
