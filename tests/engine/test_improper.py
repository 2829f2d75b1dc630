"""Posteriors that are improper behind a bound, and proper ones that resemble them."""

import functools

import numpy as np
import pytest
from scipy import special, stats

import fastlap as fl
from benchmarks.promise.exact import from_marginals

POSITIVE = (0, None)
COUNTS = np.array([2.0, 3, 3, 4, 2, 3])
ALGORITHMS = [
    fl.laplace,
    *(functools.partial(fl.fit, method=method) for method in ("auto", "mcmc", "laplace")),
    *(functools.partial(fl.sample, method=method) for method in ("auto", "rw", "mala", "hmc", "nuts")),
]


def beside_a_normal(log_density, start, bounds):
    return fl.Custom(lambda v: log_density(v[1]) - v[0] ** 2 / 2, [0, start], bounds=[None, bounds], names=["a", "b"])


def negative_binomial(shape):
    terms = special.gammaln(COUNTS + shape) - special.gammaln(shape) - COUNTS * np.log(shape + 3)
    return np.sum(terms + shape * np.log(shape / (shape + 3)))


@pytest.mark.parametrize(
    ("log_density", "start", "bounds", "end"),
    [
        (lambda b: 0, 1, POSITIVE, "inf"),
        (lambda b: -np.log(b), 1, POSITIVE, "inf"),
        (lambda b: b, 1, POSITIVE, "inf"),
        (lambda b: -np.log1p(b), 1, POSITIVE, "inf"),
        (lambda b: 0, 1, (None, 5), "-inf"),
        (lambda b: -np.log(b) - b, 1, POSITIVE, "0"),
        (lambda b: -np.log(b), 0.5, (0, 1), "0"),
        (lambda b: -np.log1p(-b), 0.5, (0, 1), "1"),
        (lambda b: -2 * np.log(b - 1e6), 1e6 + 0.5, (1e6, 1e6 + 1), r"1e\+06"),
        (lambda b: -np.log(b) - 4 * np.log1p(b * b) - 20 / (1 + b * b), 1, POSITIVE, "0"),  # it has a mode
        (negative_binomial, 1, POSITIVE, "inf"),  # which turns to rounding noise
    ],
)
def test_improper_in_one_parameter(log_density, start, bounds, end):
    model = beside_a_normal(log_density, start, bounds)
    for algorithm in [*ALGORITHMS, functools.partial(fl.sample, method="rw", init=[0, start], cov=np.eye(2))]:
        with pytest.raises(fl.InferenceError, match=f"improper.* b goes to {end}\\."):
            algorithm(model)


@pytest.mark.parametrize(
    ("logp", "bounds"),
    [
        (lambda v: -((v[0] - v[1]) ** 2), [None, POSITIVE]),
        (lambda v: -((v[0] * v[1] - 3) ** 2), [POSITIVE, POSITIVE]),
        (lambda v: -2 * np.log(v[1]) - (v[0] ** 2 + (v[0] - 1) ** 2) / v[1] ** 2, [None, POSITIVE]),
        (lambda v: -2 * np.log(v[1]) - v[1] - (v[0] / v[1]) ** 2, [None, POSITIVE]),
    ],
    ids=["difference", "product", "two observations", "centred with a 1/x prior"],
)
def test_improper_only_with_the_other_parameter(logp, bounds):
    for algorithm in ALGORITHMS:
        with pytest.raises(fl.InferenceError, match=r"improper.* [ab] goes to"):
            algorithm(fl.Custom(logp, [1, 1], bounds=bounds, names=["a", "b"]))


def test_improper_beside_a_hyper():
    model = fl.Custom(lambda v, h: -((v[0] - h) ** 2), [0, 1], args=(fl.Hyper(1, 2),), bounds=[None, POSITIVE])
    for algorithm in (fl.fit, fl.sample, fl.empirical_bayes):
        with pytest.raises(fl.InferenceError, match=r"improper.* v\[1\] goes to inf"):
            algorithm(model)


def test_draws_never_overflow():
    model = fl.Custom(lambda v: -np.log(v[0]) - np.log(np.log(v[0])), [5], bounds=[(2, None)], names=["b"])
    with pytest.raises(fl.InferenceError, match=r"draws of b reach.*improper"):
        fl.sample(model, rng=0, progress=False)


@pytest.mark.parametrize(
    ("log_density", "bounds", "law"),
    [
        (lambda b: 0, (0, 1), stats.uniform()),
        (lambda b: 0 if b < 1e10 else -np.inf, POSITIVE, stats.uniform(0, 1e10)),
        (lambda b: -b / 1e25, POSITIVE, stats.expon(scale=1e25)),
        (lambda b: -np.log(b * (1 - b)) / 2, (0, 1), stats.beta(0.5, 0.5)),
        (lambda b: -np.log(b), (1e-3, 1), stats.loguniform(1e-3, 1)),
    ],
)
def test_proper_lookalikes_are_answered(log_density, bounds, law):
    post = fl.fit(beside_a_normal(log_density, 0.5, bounds), rng=0, progress=False)
    assert from_marginals([stats.norm(), law]).error(post) < 1
