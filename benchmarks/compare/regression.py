"""Logistic regression against scikit-learn, glum and statsmodels, and against itself."""

import functools
import warnings

import numpy as np
import statsmodels.api as sm
from glum import GeneralizedLinearRegressor
from scipy import stats
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

import fastlap as fl
from benchmarks.suite.problems import logistic_data
from benchmarks.timing import side_by_side

SHAPES = [(1000, 10), (100_000, 50), (1_000_000, 20), (20_000, 300)]


def by_sklearn(solver, X, y, tol):
    return LogisticRegression(solver=solver, tol=tol, max_iter=10_000, fit_intercept=False).fit(X, y).coef_[0]


def by_glum(X, y, tol):
    options = {"family": "binomial", "alpha": 1 / len(y), "l1_ratio": 0, "fit_intercept": False}
    return GeneralizedLinearRegressor(gradient_tol=tol, **options).fit(X, y).coef_


def by_statsmodels(X, y, tol):
    model = sm.GLM(y, X, family=sm.families.Binomial())
    return model.fit_regularized(alpha=1 / len(y), L1_wt=0, cnvrg_tol=tol).params


SOLVERS = {
    "lbfgs": functools.partial(by_sklearn, "lbfgs"),
    "newton-cholesky": functools.partial(by_sklearn, "newton-cholesky"),
    "glum": by_glum,
    "statsmodels": by_statsmodels,
}


def race(X, y):
    """From raw arrays to the mode and covariance, at the loosest tolerance that lands each peer within 0.001 sd.

    Heats find the fastest peer and its better number of threads, and a final times it against fastlap.
    """

    def ours():
        lap = fl.laplace(fl.GLM(X, y, family="binomial", prior=fl.priors.Normal(1), intercept=False))
        return lap.mode, lap.cov

    def theirs(solver, tol):
        with warnings.catch_warnings(action="ignore"):
            mode = SOLVERS[solver](X, y, tol)
        means = expit(X @ mode)
        rooted = X * np.sqrt(means * (1 - means))[:, None]
        return mode, np.linalg.inv(rooted.T @ rooted + np.eye(len(mode)))

    peers = {}
    exact, sds = ours()[0], np.sqrt(np.diag(ours()[1]))
    for solver in SOLVERS:
        before = None
        for tol in 10.0 ** -np.arange(2, 11):
            mode, cov = theirs(solver, tol)
            if np.abs((mode - exact) / sds).max() < 1e-3:
                np.testing.assert_allclose(np.sqrt(np.diag(cov)), sds, rtol=1e-4)
                peers[solver] = functools.partial(theirs, solver, tol)
                break
            if solver == "statsmodels" and np.array_equal(mode, before):  # its ridge fit has a tolerance of its own
                break
            before = mode
    heats = []
    for threads in (1, None):
        with threadpool_limits(threads):
            times = side_by_side(*peers.values(), rounds=3, rest=0.1)
        heats += zip(times, peers, [threads] * len(peers), strict=True)
    _, solver, threads = min(heats, key=lambda heat: heat[0])
    with threadpool_limits(threads):
        own, time = side_by_side(ours, peers[solver], rounds=11, rest=0.1, warm=True)
    return time / own, own, time, solver


def logistic_mode():
    ratios = []
    for n, p in SHAPES:
        ratio, own, time, solver = race(*logistic_data(n, p))
        ratios.append(ratio)
        detail = f"{own * 1e3:.3g} ms against {time * 1e3:.3g} ms ({solver})"
        yield f"logistic {n} x {p}", f"{ratio:.1f} times as fast", detail, "at least 2", ratio >= 2
    mean = stats.gmean(ratios)
    yield "logistic, all four", f"{mean:.1f} times as fast", "geometric mean", "at least 7", mean >= 7


def two_threads():
    options = {
        "family": "binomial",
        "prior": fl.priors.Normal(2.5),
    }  # the default would find the mode while it is built
    large, small = (fl.GLM(*logistic_data(*shape), **options) for shape in [(1_000_000, 50), (1000, 25)])
    jobs = {
        "laplace, 1e6 x 50": lambda threads: fl.laplace(large, threads=threads),
        "4 chains, 1000 x 25": lambda threads: fl.sample(small, draws=4000, rng=0, threads=threads, progress=False),
    }
    for label, job in jobs.items():
        one, two = side_by_side(*(functools.partial(job, threads) for threads in (1, 2)), rounds=7)
        detail = f"{two * 1e3:.0f} ms on two threads, {one * 1e3:.0f} on one"
        yield label, f"{one / two:.2f} times as fast", detail, "at least 1.7", one / two >= 1.7


def checked_fit():
    """Of a model that is already built, since building it would add the same time to both."""
    model = fl.GLM(*logistic_data(1_000_000, 20), family="binomial", prior=fl.priors.Normal(2.5))
    checked, plain = side_by_side(lambda: fl.fit(model).interval(), lambda: fl.fit(model, method="laplace").interval())
    detail = f"{checked * 1e3:.0f} ms against {plain * 1e3:.0f} ms unchecked"
    yield "checked fit, 1e6 x 20", f"{checked / plain:.2f} times as long", detail, "at most 2", checked / plain <= 2


def default_prior():
    """Whole checked fits from raw arrays. A given prior takes no pass of its own."""
    X, y = logistic_data(1_000_000, 20)
    fits = [
        lambda prior=prior: fl.glm(X, y, family="binomial", prior=prior).interval()
        for prior in (None, fl.priors.Normal(2.5))
    ]
    default, given = side_by_side(*fits, rounds=11, warm=True)
    detail = f"{default * 1e3:.0f} ms against {given * 1e3:.0f} ms under a given prior"
    yield (
        "default prior, 1e6 x 20",
        f"{default / given:.2f} times as long",
        detail,
        "at most 1.5",
        default / given <= 1.5,
    )


def bounds():
    """The true distance comes from plain NumPy, with a standard error of 1%."""
    X, y = logistic_data(100_000, 5)
    lap = fl.laplace(fl.GLM(X, y, family="binomial", prior=fl.priors.Normal(2.5), intercept=False))
    z, log_ratios = np.random.default_rng(0).normal(size=(20_000, 5)), []
    for noise, v in zip(z, lap.mode + z @ np.linalg.cholesky(lap.cov).T, strict=True):
        eta = X @ v
        log_ratios.append(y @ eta - np.log1p(np.exp(eta)).sum() - v @ v / (2 * 2.5**2) + noise @ noise / 2)
    truth, found = np.abs(softmax(log_ratios) - 1 / len(z)).sum() / 2, fl.accuracy(lap, rng=0)
    for name, limit in [("bound", 1.5), ("certified_bound", 5)]:
        ratio = getattr(found, name) / truth
        detail = f"{getattr(found, name):.5f} against {truth:.5f}"
        yield f"{name}, 1e5 x 5", f"{ratio:.2f} times the TV", detail, f"1 to {limit}", 1 <= ratio <= limit
