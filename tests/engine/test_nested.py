"""Nested Laplace against quadrature and long runs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import fastlap as fl
from benchmarks.promise.exact import by_long_run, by_quadrature, grid
from support.regressions import saved_and_loaded

METHOD = "nested_laplace"


@pytest.mark.parametrize("family", ["negative_binomial", "zero_inflated_poisson"])
@pytest.mark.parametrize("n", [200, 20_000])
def test_poisson_counts_say_little_about_a_wider_family(family, n, rng):
    values, counts = np.unique(rng.poisson(3, n), return_counts=True)
    model = fl.GLM(np.ones(len(values)), values, weights=counts, family=family, intercept=False)
    post, exact = fl.fit(model, rng=0), by_quadrature(model)
    assert post.method == METHOD
    assert exact.error(post) < 0.5
    assert exact.error(fl.fit(model, method="laplace")) > 1

    points, log_volumes, _ = grid(post.laplace, 501)
    log_joint = np.nan_to_num(model.target().values(points), nan=-np.inf) + model.log_constant
    assert_allclose(post.log_evidence, special.logsumexp(log_joint + log_volumes), atol=0.02)


def nearly_normal(rng):
    X = rng.normal(size=(150, 3))
    return fl.GLM(X + 100, X[:, 0] + rng.normal(size=150), family="student_t"), X[:5] + 100


def rare_category(rng):
    X = rng.normal(size=(300, 2))
    ranks = np.argsort(np.argsort(X[:, 0] + rng.logistic(size=300)))
    return fl.GLM(X, np.digitize(ranks, [100, 103, 200]), family="ordinal"), X[:5]


@pytest.mark.parametrize(("problem", "name"), [(nearly_normal, "df"), (rare_category, "the gap below cut[1]")])
def test_it_keeps_the_promise(problem, name, rng, tmp_path):
    model, rows = problem(rng)
    post = fl.GLMFit(fl.fit(model, rng=0))
    assert post.method == METHOD
    assert f"given {name}" in post.diagnostics
    assert by_long_run(model, rows).error(post) < 1

    assert_array_equal(fl.fit(model, rng=0, threads=1).mean, post.mean)
    loaded = saved_and_loaded(post, tmp_path)
    assert (loaded.method, loaded.log_evidence, str(loaded)) == (METHOD, post.log_evidence, str(post))
    assert_array_equal(loaded.interval(), post.interval())


def test_two_weak_parameters_are_left_to_sampling(rng):
    model = fl.GLM(np.ones(60), rng.poisson(1, 60), family="zero_inflated_negative_binomial", intercept=False)
    assert fl.fit(model, rng=0).method in ("importance", "mcmc")


def test_extra_zeros_and_overdispersion_share_a_bent_ridge():
    """Low counts hardly tell the two apart. The grid is over the log of the mean count, which they do fix."""
    counts = np.array([7574, 803, 118, 12, 2])
    model = fl.GLM(np.ones(5), np.arange(5), weights=counts, family="zero_inflated_negative_binomial", intercept=False)
    post = fl.fit(model, rng=0)
    assert post.method == METHOD
    assert "ridge" in post.diagnostics

    axes = np.log(np.arange(5) @ counts / counts.sum()) + np.linspace(-0.2, 0.2, 17), np.linspace(-10, 2, 300)
    log_mean, logit, log_shape = (one.ravel() for one in np.meshgrid(*axes, np.linspace(-2, 6, 120)))
    points = np.column_stack([log_mean + np.logaddexp(0, logit), logit, log_shape])
    weights = special.softmax(model.target().values(points))
    model.to_user_scale(points)
    mean = weights @ points
    sd = np.sqrt(weights @ (points - mean) ** 2)
    assert np.all(np.abs(post.mean - mean) < 0.05 * sd)
    assert_allclose(post.sd, sd, rtol=0.05)
