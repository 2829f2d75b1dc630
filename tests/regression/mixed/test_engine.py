"""The structured precision against dense algebra, and the exact gradients against differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastlap as fl
from benchmarks.mixed.problems import random_problem
from benchmarks.mixed.reference import LOG_LIKELIHOODS
from fastlap._core.mixed.surrogate import Conditional
from fastlap.regression.mixed.laplace import Evidence
from support.mixed import PRIORS, grouped

TERMS = [
    "(1 | g)",
    "(x + z | g)",
    "(x || g)",
    "(1 | school/g)",
    "(x | g) + (z | school) + (1 | h)",
    "(1 | g) + (1 | pair)",
    "(1 | g) + s(t, k=20)",
    "s(t, k=150) + s(x, k=150)",
]


def model_of(terms, family="gaussian"):
    """`pair` meets so few levels of g that its rows stay sparse."""
    frame = grouped(700, 60).assign(pair=lambda frame: (frame.g + frame.index // 350) // 2)
    return fl.GLM(f"{'y' if family == 'gaussian' else 'count'} ~ x + {terms}", frame, family=family, **PRIORS)


def differences(function, point, step=1e-5):
    return np.array(
        [(function(point + move) - function(point - move)) / (2 * step) for move in step * np.eye(len(point))]
    )


def dense(problem, h):
    """The design, and the prior covariance of the latent coordinates."""
    structure = problem.structure
    A = np.array([structure.predictors(unit, 1)[: structure.n] for unit in np.eye(structure.size)]).T
    covariance = np.diag(np.append(np.zeros(structure.effects), np.ones(structure.fixed)))
    for (first, levels, step, width), (root,) in zip(
        terms_of(problem), structure.covariances.roots(h[None]), strict=True
    ):
        for start in first + step * np.arange(levels):
            covariance[start : start + width, start : start + width] = root @ root.T
    return A, covariance


def terms_of(problem):
    predictors, starts = problem.parts.data.predictors, problem.structure.starts
    for grouping, start in zip(predictors.groupings, starts, strict=False):
        for run in grouping.runs():
            yield start + run.start, grouping.count, grouping.width, run.stop - run.start
    for smooth, start in zip(predictors.smooths, starts[len(predictors.groupings) :], strict=True):
        yield start, smooth.width, 1, 1


@pytest.mark.parametrize("terms", TERMS)
def test_a_normal_model_is_integrated_exactly(terms, simd_path, rng):
    model = model_of(terms)
    problem, terms = model.problem, model.settled.terms
    surrogate, structure, y = problem.surrogate(terms), problem.structure, problem.structure.response.y
    gaps = []
    for h in model.settled.h + 0.3 * rng.normal(size=(2, problem.dim)):
        A, prior = dense(problem, h)
        prior[structure.effects :, structure.effects :] = np.linalg.inv(terms.prior_precision)
        total, conditional = A @ prior @ A.T + np.exp(2 * h[-1]) * np.eye(len(y)), Conditional(surrogate, h)
        gain = np.linalg.solve(total, A @ prior).T
        assert_allclose(conditional.mean(), gain @ y, atol=1e-7)
        variances = np.diag(A @ (prior - gain @ A @ prior) @ A.T)
        assert_allclose(structure.variances(conditional.covariance(), 1)[: len(y)], variances, rtol=1e-6)
        exact = stats.multivariate_normal.logpdf(y, cov=stats.Covariance.from_cholesky(np.linalg.cholesky(total)))
        gaps.append(conditional.value - surrogate.log_priors(h[None])[0] - exact)
    assert gaps[0] == pytest.approx(gaps[1], abs=1e-6)


@pytest.mark.parametrize("family", ["gaussian", "negative_binomial"])
@pytest.mark.parametrize("terms", TERMS)
def test_the_gradients_in_every_structure(terms, family, rng):
    assert_gradients(model_of(terms, family), rng)


@pytest.mark.parametrize("family", LOG_LIKELIHOODS)
def test_the_gradients_in_every_family(family, rng):
    assert_gradients(random_problem(np.random.default_rng(0), "slopes", family).model(), rng)


def assert_gradients(model, rng):
    problem, h = model.problem, model.settled.h + 0.02 * rng.normal(size=model.problem.dim)
    surrogate = problem.surrogate(model.settled.terms)
    assert_allclose(surrogate(h, 1)[1], differences(lambda at: surrogate(at, 0)[0], h), rtol=1e-5, atol=1e-4)

    target, point = problem.transported(surrogate), np.append(rng.normal(size=problem.structure.size), h)
    axes = np.vstack([rng.normal(size=(2, len(point))) / 10, np.eye(len(point))[-len(h) :]])
    along = differences(lambda steps: target(point + steps @ axes, 0)[0], np.zeros(len(axes)))
    assert_allclose(axes @ target(point, 1)[1], along, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
@pytest.mark.parametrize("terms", TERMS[:5])
def test_the_gradient_of_laplaces_evidence(terms, family):
    model = model_of(terms, family)
    evidence, h = Evidence(model.problem, model.settled.point, 1), model.settled.h + 0.1
    assert_allclose(evidence.gradient(h), differences(evidence.value, h, 1e-2), rtol=2e-3, atol=5e-3)
