import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastlap as fl
from fastlap.engine import promise
from support import reference
from support.densities import BASIS, FEW
from support.promise import assert_errors_keep_promise


@pytest.fixture(scope="module")
def model():
    return fl.LogDensity(FEW, basis=BASIS, prior=fl.priors.Normal(3))


def error_in_tolerances(post, exact):
    means = np.abs(post.mean - exact.mean) / exact.sd / 0.1
    sds = np.abs(post.sd / exact.sd - 1) / 0.1
    ends = np.abs(post.interval() - exact.interval()) / exact.sd[:, None] / 0.2
    return np.max([means, sds, *ends.T])


@pytest.mark.parametrize("method", ["auto", "mcmc"])
def test_the_promise_is_kept_where_laplace_breaks_it(model, method):
    exact = reference.GridPosterior(BASIS, FEW, 3)
    fits = (fl.fit(model, method=method, rng=seed) for seed in range(100))
    assert_errors_keep_promise([error_in_tolerances(fit, exact) for fit in fits])
    assert error_in_tolerances(fl.fit(model, method="laplace"), exact) > 1


def test_laplace_method_is_the_plain_gaussian_and_says_so(model):
    post, lap = fl.fit(model, method="laplace"), fl.laplace(model)
    assert (post.method, post.draws) == ("laplace", None)
    assert_array_equal(post.mean, lap.mode)
    assert_array_equal(post.cov, lap.cov)
    assert_allclose(post.interval(0.8), np.transpose(stats.norm.interval(0.8, lap.mode, lap.sd)))
    assert_array_equal(post.sample(5, rng=1), lap.sample(5, rng=1))
    assert "unchecked" in str(post)


@pytest.mark.parametrize(("method", "answered"), [("auto", "importance"), ("mcmc", "mcmc")])
def test_a_sampled_posterior(model, method, answered):
    post = fl.fit(model, method=method, rng=0)
    assert post.method == answered
    assert (post.draws is None) == (method == "auto")
    assert post.model is model
    assert_allclose(np.sqrt(np.diag(post.cov)), post.sd)
    draws = post.sample(20_000, rng=0)
    assert_allclose(draws.mean(axis=0), post.mean, atol=4 * post.sd.max() / np.sqrt(20_000))
    assert all(text in str(post) for text in ["cosine[2]", "normal with mean 0 and sd 3", "Computed by"])
    assert str(pickle.loads(pickle.dumps(post))) == str(post)
    assert_allclose(post.plot().lines[0].get_xdata(), post.mean)


def test_running_out_of_budget_is_an_error_that_carries_the_draws(model, monkeypatch):
    monkeypatch.setattr(promise, "TOLERANCES", promise.TOLERANCES / 100)
    with pytest.raises(fl.InferenceError, match="did not reach the promised accuracy") as raised:
        fl.fit(model, rng=0)
    assert pickle.loads(pickle.dumps(raised.value)).partial.values.shape[::2] == (4, 2)


def test_bad_input(model):
    with pytest.raises(ValueError, match="method must be one of"):
        fl.fit(model, method="hmc")
    with pytest.raises(TypeError, match="model must be a model"):
        fl.fit(FEW)
    with pytest.raises(ValueError, match="level must be between 0 and 1, not 95"):
        fl.fit(model).interval(95)
