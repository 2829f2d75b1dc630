"""Compiled kernels against NumPy, and against what the machine can do."""

import functools

import numpy as np
from scipy.special import betaln, stdtr
from threadpoolctl import threadpool_limits

import fastlap as fl
from benchmarks.suite.problems import logistic_data
from benchmarks.timing import side_by_side


def numpy_partition(psi, v, weights):
    heights = psi @ v
    peak = heights.max()
    mass = weights * np.exp(heights - peak)
    total = mass.sum()
    mass /= total
    mean = mass @ psi
    rooted = psi * np.sqrt(mass)[:, None]
    return peak + np.log(total), mean, rooted.T @ rooted - np.outer(mean, mean)


def against_numpy(label, job, psi, v, weights, target):
    """NumPy gets whichever is faster, one BLAS thread or all."""
    for ours, theirs in zip(job(), numpy_partition(psi, v, weights), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-11)
    pairs = []
    for threads in (1, None):
        with threadpool_limits(threads):
            pairs.append(side_by_side(job, lambda: numpy_partition(psi, v, weights)))
    ours, theirs = min(pairs, key=lambda pair: pair[1] / pair[0])
    detail = f"{ours * 1e6:.0f} us against {theirs * 1e6:.0f} us"
    return label, f"{theirs / ours:.1f} times as fast", detail, f"at least {target}", theirs / ours >= target


def partitions():
    rng = np.random.default_rng(0)
    basis, v = fl.bases.Cosine(256, (0, 1)), rng.normal(size=256) / np.arange(1, 257)
    kernel = fl.kernels.LogPartition(basis, 4096)
    yield against_numpy("256 cosines, 4096 nodes", lambda: kernel(v), basis(kernel.points), v, kernel.weights, 40)


def robit_gradient():
    """The log-likelihood and its gradient in the coefficients, on 5000 distinct rows and one thread."""
    X, y = logistic_data(5000, 3)
    signed, v = X * (2 * y[:, None] - 1), np.array([1.5, -2.0, 1.0])

    def theirs(df):
        eta = signed @ v
        cdf = stdtr(df, eta)
        densities = np.exp(-(df + 1) / 2 * np.log1p(eta * eta / df) - betaln(df / 2, 0.5)) / np.sqrt(df)
        return np.log(cdf).sum(), densities / cdf @ signed

    for df in (0.487, 4.0, 30.5):
        target = fl.GLM(X, y, family=fl.families.Robit(df), prior=fl.priors.Flat(), intercept=False).target(1)
        np.testing.assert_allclose(np.hstack(target(v, 1)), np.hstack(theirs(df)), rtol=1e-10)
        own, time = side_by_side(functools.partial(target, v, 1), functools.partial(theirs, df))
        detail = f"{own * 1e6:.0f} us against {time * 1e6:.0f} us"
        yield f"robit 5000 x 3, df {df}", f"{time / own:.1f} times as fast", detail, "at least 10", time / own >= 10


def machine_limits():
    """On one core: each kernel's rate as a share of a large matrix product's, or of a long dot product's."""
    rng = np.random.default_rng(0)
    square, long = rng.normal(size=(1000, 1000)), rng.normal(size=(2, 10**7))
    psi, (X, y) = rng.normal(size=(20_000, 300)), logistic_data(1_000_000, 20)
    large = fl.GLM(X, y, family="binomial", intercept=False).target(1)
    wide = fl.GLM(psi, y[:20_000], family="binomial", intercept=False).target(1)
    widest = psi.reshape(4000, 1500)
    products = {
        "weighted_gram, 2e4 x 300": (lambda: fl.kernels.weighted_gram(psi, y[:20_000]), psi.size * 300),
        "weighted_gram, 4000 x 1500": (lambda: fl.kernels.weighted_gram(widest, y[:4000]), widest.size * 1500),
        "log_partition, 2e4 x 300": (lambda: fl.kernels.log_partition(psi, np.zeros(300)), psi.size * 300),
        "GLM Hessian, 2e4 x 300": (lambda: wide(np.zeros(300), 2), psi.size * 300),
        "GLM Hessian, 1e6 x 20": (lambda: large(np.zeros(20), 2), X.size * 20),
    }
    reads = {
        "GLM gradient, 1e6 x 20": (lambda: large(np.zeros(20), 1), X.nbytes * 23 / 20),
        "phi's gradient, 1e6 x 20": (lambda: fl.kernels.log_partition(X, np.zeros(20), order=1), X.nbytes),
        "density moments, 1e7": (lambda: fl.bases.BSpline(40, (0, 1)).statistics([(unit, None)]), long[0].nbytes),
    }
    unit = long[0] % 1
    for jobs, limit, amount, name in [
        (products, lambda: square @ square, 2e9, "GFlop/s"),
        (reads, lambda: long[0] @ long[1], long.nbytes, "GB/s"),
    ]:
        with threadpool_limits(1):
            peak, *times = side_by_side(limit, *(job for job, _ in jobs.values()), rounds=7)
        for (label, (_, size)), time in zip(jobs.items(), times, strict=True):
            detail = f"{size / time / 1e9:.1f} against {amount / peak / 1e9:.1f} {name}"
            yield label, f"{size / time * peak / amount:.0%} of the limit", detail, "", True
