"""How many calls of a user's function a fit takes, and fits of many coordinates."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import special, stats

import fastlap as fl
from benchmarks.promise import problems
from benchmarks.promise.exact import from_marginals
from fastlap.engine.laplace.mode_search import modes_of
from support.promise import assert_errors_keep_promise
from support.routes import InPython

POSITIVE = (0, None)


class Counted(InPython):
    calls = 0

    def __call__(self, v, *args):
        self.calls += 1
        return super().__call__(v, *args)


def regression(rng, n=60):
    """Under a flat prior on the coefficients and on log sigma, they are t and sigma^2 is inverse gamma."""
    X = rng.normal(size=(n, 9)) + rng.normal(size=(n, 1))
    y = X @ rng.normal(size=9) + 3 * rng.normal(size=n)
    best, (squares,) = np.linalg.lstsq(X, y)[:2]
    scales = np.sqrt(squares / (n - 9) * np.diag(np.linalg.inv(X.T @ X)))
    laws = [*map(stats.t, [n - 9] * 9, best, scales), stats.gengamma((n - 9) / 2, -2, scale=np.sqrt(squares / 2))]

    def logp(v):
        residuals = y - X @ v[:9]
        return -(n + 1) * np.log(v[9]) - residuals @ residuals / (2 * v[9] ** 2)

    return logp, np.r_[np.zeros(9), 1], [None] * 9 + [POSITIVE], laws


def rates_and_chances(rng):
    counts, successes = rng.integers(15, 200, 5), rng.integers(10, 40, 5)

    def logp(v):
        return counts @ np.log(v[:5]) - v[:5].sum() + successes @ np.log(v[5:]) + (50 - successes) @ np.log1p(-v[5:])

    laws = [*map(stats.gamma, counts + 1), *map(stats.beta, successes + 1, 51 - successes)]
    return logp, np.r_[np.ones(5), np.full(5, 0.5)], [POSITIVE] * 5 + [(0, 1)] * 5, laws


def groups(rng, n=40):
    """Five normal samples, each with its own mean and sd."""
    means, squares = 10 * rng.normal(size=5), rng.chisquare(n - 1, 5)

    def logp(v):
        return -np.sum((n + 1) * np.log(v[5:]) + (squares + n * (v[:5] - means) ** 2) / (2 * v[5:] ** 2))

    laws = [stats.t(n - 1, mean, np.sqrt(one / (n - 1) / n)) for mean, one in zip(means, squares, strict=True)]
    laws += [stats.gengamma((n - 1) / 2, -2, scale=np.sqrt(one / 2)) for one in squares]
    return logp, np.r_[np.zeros(5), np.ones(5)], [None] * 5 + [POSITIVE] * 5, laws


@pytest.mark.parametrize("problem", [regression, rates_and_chances, groups])
def test_an_easy_posterior_of_ten_parameters_takes_few_calls_of_python(problem, rng):
    logp, x0, bounds, laws = problem(rng)
    errors = []
    for seed in range(3):
        counted = Counted(logp)
        errors.append(from_marginals(laws).error(fl.fit(fl.Custom(counted, x0, bounds=bounds), rng=seed)))
        assert counted.calls <= 15_000
    assert_errors_keep_promise(errors)


def test_the_search_of_a_python_function_finds_the_modes_of_mixtures():
    for seed in range(8):
        rng = np.random.default_rng(seed)
        dim, count = rng.choice([2, 5, 12]), rng.choice([2, 3])
        means = 20 + rng.normal(size=(count, dim)) * rng.uniform(4, 15)
        args = (
            special.softmax(rng.uniform(-1, 1, count)),
            means,
            np.exp(rng.uniform(-0.7, 0.7, (count, dim)) / dim**0.5),
        )
        modes = modes_of(fl.Custom(InPython(problems._mixture), means[0], args=args).prepared(), rng, 1)
        assert all(min(mode.distance(mean) for mode in modes) < 1 for mean in means)


def test_the_search_among_countless_light_modes_is_bounded(rng):
    counted = Counted(lambda v: np.sum(12 * np.cos(v) - np.log1p(1e4 * (v / 20) ** 2) * 4))
    modes_of(fl.Custom(counted, np.zeros(8)).prepared(), rng, 1)
    assert counted.calls < 12_000


def walk(v, y):
    return -np.sum((y - v) ** 2) / 2 - 50 * np.sum((v[1:] - v[:-1]) ** 2)


@pytest.mark.parametrize("method", ["auto", "mcmc"])
def test_a_gaussian_field_without_a_gradient(method, rng):
    y = np.sin(np.arange(300) / 30) + rng.normal(size=300)
    differences = np.diff(np.eye(300), axis=0)
    cov = np.linalg.inv(np.eye(300) + 100 * differences.T @ differences)
    post = fl.fit(fl.Custom(walk, np.zeros(300), args=(y,)), method=method, rng=0)
    assert post.model.compiled
    assert_errors_keep_promise(
        [problems.from_normals(np.ones(1), (cov @ y)[None], np.sqrt(np.diag(cov))[None]).error(post)]
    )


def test_many_skewed_coordinates_are_recentred_for_importance_sampling(rng):
    counts = rng.integers(150, 300, 200)
    post = fl.fit(fl.Custom(lambda v: counts @ v - np.exp(v).sum(), np.zeros(200)), rng=0)
    assert post.method == "importance"
    sds = np.sqrt(special.polygamma(1, counts))
    assert np.abs((post.mean - special.digamma(counts)) / sds).max() < 0.1
    assert np.abs(post.sd / sds - 1).max() < 0.1
    assert np.abs(post.interval().T - np.log(stats.gamma.ppf([[0.025], [0.975]], counts))).max() < 0.2 * sds.max()


def test_a_fit_with_a_funnel_check_imports_nothing_slow():
    code = """
import sys, numpy as np, fastlap as fl
y = np.array([28, 8, -3, 7, -1, 1, 18, 12]) / 10
def logp(v):
    return -np.sum((y - v[0] - v[1] * v[2:]) ** 2) / 2 - v @ v / 2
model = fl.Custom(logp, np.ones(10), bounds=[None, (0, None)] + 8 * [None])
assert fl.fit(model, rng=0, progress=False).method == "importance"
assert fl.fit(model, method="mcmc", rng=0, progress=False).draws
print(*sys.modules)
"""
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"scipy.interpolate", "scipy.special", "scipy.stats", "numba", "tqdm"} & set(modules)
