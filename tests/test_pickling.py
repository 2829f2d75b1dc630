import importlib
import pickle
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import fastlap as fl
from fastlap.priors import Flat, Normal, Sobolev, StudentT
from support.children import in_child

rng = np.random.default_rng(0)
X = rng.normal(size=(2000, 2))
Y = X[:, 0] > rng.logistic(size=2000)
FRAME = {"y": rng.poisson(3, 60), "x": X[:60, 0], "g": list("abc") * 20, "exposure": X[:60, 1] / 10}
GRID = np.linspace(-2, 2, 7)

# A module that only the first process can import.
USERS_MODULE = """
import numpy as np

class Logp:
    def __call__(self, v, scale=1.0):
        return -(v[0] - 1) ** 2 / 2 - (v[0] / scale) ** 2 / 2 - np.log(scale)

def terms(x):
    return np.column_stack([x, x * x])
"""


def logistic(n, **options):
    return fl.GLM(X[:n], Y[:n], family="binomial", **options)


def of_model(model):
    v = np.linspace(0.1, 0.2, model.dim)
    return repr(model), model.names, model.logp(v), model.grad(v), model.hessian(v)


def of_laplace(lap):
    return lap.mode, lap.cov, lap.precision, lap.log_evidence, lap.effective_dimension, lap.sample(3, 0), repr(lap)


def of_draws(run):
    return run.values, run.rhat, run.ess_bulk, str(run)


def of_posterior(post):
    laplace = post.laplace and of_laplace(post.laplace)
    return post.method, post.mean, post.cov, post.interval(), post.sample(3, 0), post.log_evidence, str(post), laplace


def of_curve(fit, x=GRID):
    return fit.pdf(x), fit.band(x), fit.band(x, simultaneous=True), fit.rvs(3, 0), tuple(fit.entropy())


def of_density(fit):
    return of_posterior(fit), of_curve(fit), fit.cdf(GRID), tuple(fit.quantile(0.3))


def of_joint(fit):
    return fit.mean, of_curve(fit, X[:5]), fit.marginal(0).cdf(GRID)


def of_glm(fit, new=X[:5]):
    predictions = fit.predict(new, level=0.9), fit.sample_predictive(new, 3, rng=0)
    return of_posterior(fit), predictions, fit.log_likelihood(fit.mean)


def of_formula(fit):
    return of_glm(fit, FRAME)


def of_accuracy(acc):
    return acc.tv, acc.bound, acc.certified_bound, acc.paper_bound, str(acc)


def of_optimum(eb):
    return eb.optimum, eb.interval, str(eb), of_draws(eb.draws)


def of_empirical_bayes(eb):
    sensitivity = eb.sensitivity(lambda v, h: v[:, 0], [1.0], vectorized=True)
    return of_optimum(eb), eb.log_marginal([0.5, 2]), eb.band(1.0), sensitivity.estimate


def of_error(error):
    partial = error.partial
    return type(error).__name__, str(error), of_draws(partial) if isinstance(partial, fl.Draws) else repr(partial)


def of_coefficients(fit):
    return fit.mean, fit.interval(), repr(fit.model)


def refusal(call):
    with pytest.raises(fl.InferenceError) as caught:
        call()
    return caught.value


def by(method, post):
    assert post.method == method
    return post


def objects(user):
    """Each with the function that asks it questions."""
    cosine, scale = fl.bases.Cosine(6, (-5, 5)), fl.Hyper(0.2, 5)
    custom, joint = fl.Custom(user.Logp(), [0.5], prior=Normal(3), bounds=[(-9, None)]), fl.density(X[:200], rng=0)
    formula = {"family": "negative_binomial", "offset": "exposure"}
    robust = fl.GLM(X[:12], Y[:12] + X[12:24, 0], family="student_t")
    thin = sparse.csr_array(X * (X > 0))
    return {
        "LogDensity": (of_model, fl.LogDensity(X[:, 0].round(1), basis=cosine, prior=Sobolev(2, 9), resolution=0.1)),
        "GLM": (of_model, logistic(100, prior=StudentT(3, 2), weights=np.arange(100) % 3)),
        "sparse GLM": (of_model, fl.GLM(thin, Y, family=fl.families.Robit(4))),
        "formula GLM": (of_model, fl.GLM("y ~ center(x) + g", FRAME, **formula)),
        "GLM with a Hyper": (of_model, logistic(100, prior=Normal(scale))),
        "Custom": (of_model, fl.Custom(lambda v, x: -np.sum((x - v[0]) ** 2), [0], args=(GRID,))),
        "Laplace": (of_laplace, fl.laplace(logistic(100))),
        "Draws": (of_draws, fl.sample(logistic(100), draws=50, rng=0)),
        "laplace": (of_posterior, fl.fit(logistic(100), method="laplace", rng=0)),
        "skew_laplace": (of_posterior, by("skew_laplace", fl.fit(logistic(2000), rng=0))),
        "checked_laplace": (of_posterior, by("checked_laplace", fl.fit(fl.Custom(user.Logp(), [0]), rng=0))),
        "propagation": (of_posterior, by("expectation_propagation", fl.fit(logistic(20), rng=0))),
        "importance": (
            of_posterior,
            by("importance", fl.fit(robust, rng=0)),
        ),
        "mcmc": (of_posterior, fl.fit(logistic(50), method="mcmc", rng=0)),
        "DensityFit": (of_density, fl.density(X[:300, 0], rng=0)),
        "periodic": (of_density, fl.density(X[:300, 0], period=7, rng=0)),
        "density with a Hyper": (of_density, fl.density(X[:99, 0], basis=cosine, prior=Sobolev(2, scale), rng=0)),
        "joint": (of_joint, joint),
        "marginal": (of_curve, joint.marginal(1)),
        "GLMFit": (of_glm, fl.glm(X, X[:, 0] + Y, family="gaussian", rng=0)),
        "sparse GLMFit": (of_glm, fl.glm(thin, Y, family="binomial", rng=0)),
        "formula GLMFit": (of_formula, fl.glm("y ~ center(x) + g", FRAME, rng=0, **formula)),
        "Accuracy": (of_accuracy, fl.accuracy(fl.laplace(logistic(2000)), draws=200, rng=0)),
        "EmpiricalBayes": (of_empirical_bayes, fl.empirical_bayes(logistic(60, prior=Normal(scale)), draws=100, rng=0)),
        "no mode": (of_error, refusal(lambda: fl.laplace(fl.GLM(GRID, GRID > 0, family="binomial", prior=Flat())))),
        "error with draws": (of_error, fl.InferenceError("No.", fl.sample(logistic(50), draws=20, rng=0))),
        "Laplace of a Custom": (of_laplace, fl.laplace(custom)),
        "Posterior of a Custom": (of_posterior, fl.fit(custom, rng=0)),
        "Accuracy of a Custom": (of_accuracy, fl.accuracy(fl.laplace(custom), draws=200, rng=0)),
        "EmpiricalBayes of a Custom": (
            of_optimum,
            fl.empirical_bayes(fl.Custom(user.Logp(), [0], args=(scale,)), draws=100, rng=0),
        ),
        "Dictionary": (of_coefficients, fl.density(X[:, 0], basis=fl.bases.Dictionary(user.terms, (-5, 5)), rng=0)),
    }


def answers(things):
    return {name: ask(thing) for name, (ask, thing) in things.items()}


def load_and_answer(folder):
    found = [answers(pickle.loads((Path(folder) / name).read_bytes())) for name in ("fresh", "used")]
    (Path(folder) / "answers").write_bytes(pickle.dumps(found))
    posterior = pickle.loads((Path(folder) / "fresh").read_bytes())["Posterior of a Custom"][1]
    with pytest.raises(ValueError, match="did not survive pickling") as caught:
        fl.fit(posterior.model)
    return str(caught.value)


def test_everything_gives_the_same_answers_in_a_process_without_the_users_code(tmp_path, monkeypatch):
    """Before anything lazy has been computed, and after."""
    (tmp_path / "users_module.py").write_text(USERS_MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    things = objects(importlib.import_module("users_module"))
    (tmp_path / "fresh").write_bytes(pickle.dumps(things))
    expected = answers(things)
    (tmp_path / "used").write_bytes(pickle.dumps(things))
    del sys.modules["users_module"]

    assert "No module named 'users_module'" in in_child(load_and_answer, str(tmp_path))
    for found in pickle.loads((tmp_path / "answers").read_bytes()):
        for name in expected:
            np.testing.assert_equal(found[name], expected[name], err_msg=name)


def test_a_function_that_cannot_be_pickled_costs_only_what_needs_it():
    lock = threading.Lock()

    def logp(v):
        with lock:
            return -(v @ v)

    post = fl.fit(fl.Custom(logp, [1.0]), rng=0)
    loaded = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(post))))
    np.testing.assert_equal(of_posterior(loaded), of_posterior(post))
    with pytest.raises(ValueError, match=r"your function logp, which did not survive pickling: .*lock"):
        loaded.model.logp([0])
