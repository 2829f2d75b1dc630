"""The log evidence after MCMC and importance sampling, against closed forms and quadrature."""

import pickle

import numpy as np
import pytest
from scipy import special, stats

import fastlap as fl
from fastlap.engine import evidence
from fastlap.priors import Flat, Normal, StudentT

LOG_2PI = np.log(2 * np.pi)
TOLERANCE = 4 * evidence.AIM  # standard errors


def log_gammas(dim):
    """Each coordinate is only a little skewed, but 300 together share next to no mass with any Gaussian."""
    return fl.Custom(lambda v: np.sum(2 * v - np.exp(v)), np.zeros(dim)), dim * special.gammaln(2)


def bounded():
    model = fl.Custom(
        lambda v: 2 * np.log(v[0]) + np.log1p(-v[0]) + 3 * np.log(v[1]) - v[1], [0.5, 1], bounds=[(0, 1), (0, None)]
    )
    return model, special.betaln(3, 2) + special.gammaln(4)


def two_modes():
    def logp(v):
        return np.logaddexp(-np.sum((v - 3) ** 2) / 2, np.log(0.5 * 2**10) - 2 * np.sum((v + 3) ** 2))

    return fl.Custom(logp, np.full(10, 2.0)), 5 * LOG_2PI + np.log(1.5)


def ordered():
    """Its support is a 24th of the space, and no bounds describe it."""
    model = fl.Custom(lambda v: -(v @ v) / 2 if np.all(np.diff(v) > 0) else -np.inf, np.linspace(-1, 1, 4))
    return model, 2 * LOG_2PI - np.log(24)


def walls():
    return fl.Custom(lambda v: -np.sum(v) if np.all(v > 0) else -np.inf, np.ones(3)), 0


def banana():
    return fl.Custom(lambda v: -(v[0] ** 2) / 2 - 8 * (v[1] - v[0] ** 2) ** 2, np.zeros(2)), LOG_2PI - np.log(4)


def funnel():
    def logp(v):
        return -(v[0] ** 2) / 2 - np.sum(v[1:] ** 2) * np.exp(-v[0]) / 2 - 2.5 * v[0]

    return fl.Custom(logp, np.full(6, 0.1)), 3 * LOG_2PI


def stairs():
    model = fl.Custom(lambda v: -(np.floor(v[0]) ** 2) / 8 - v[1] ** 2 / 2, [0.5, 0])
    return model, special.logsumexp(-(np.arange(-50, 50) ** 2) / 8) + LOG_2PI / 2


def linear_data(n, p):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    return X, X[:, 0] + rng.normal(size=n)


def wide_regression():
    """Chains move in coordinates that are independent of sigma."""
    X, y = linear_data(10, 20)
    logs = np.linspace(-20, 4, 300)
    values = [stats.multivariate_normal(cov=X @ X.T / 4 + np.exp(2 * s) * np.eye(10)).logpdf(y) for s in logs]
    values += stats.expon(scale=np.sqrt(np.mean(y**2))).logpdf(np.exp(logs)) + logs
    return fl.GLM(X, y, prior=Normal(0.5), intercept=False), special.logsumexp(values) + np.log(logs[1] - logs[0])


def unknown_prior_scale():
    X, y = linear_data(30, 10)
    scales = 0.02 * 100 ** ((np.arange(200) + 0.5) / 200)
    values = [stats.multivariate_normal(cov=s * s * X @ X.T + np.eye(30)).logpdf(y) for s in scales]
    model = fl.GLM(X, y, family=fl.families.Gaussian(1), prior=Normal(fl.Hyper(0.02, 2)), intercept=False)
    return model, special.logsumexp(values) - np.log(200)


def cone():
    """Chains move in the log of the coefficients' length."""
    x, y = np.array([-2, -1, -0.5, 0.3, 0.6, 1, 2, 3]), np.array([0, 0, 0, 1, 0, 1, 1, 1])
    grid = np.linspace(-7, 7, 400)
    a, b = np.meshgrid(np.sinh(grid), np.sinh(grid))
    values = -np.logaddexp(0, (1 - 2 * y) * (a[..., None] + b[..., None] * x)).sum(axis=-1)
    values += sum(stats.t.logpdf(one, 4, scale=5) + np.log(np.hypot(1, one)) for one in (a, b))
    model = fl.GLM(x, y, family="binomial", prior=StudentT(4, 5))
    return model, special.logsumexp(values) + 2 * np.log(grid[1] - grid[0])


CASES = [bounded, two_modes, ordered, banana, funnel, stairs, wide_regression, unknown_prior_scale, cone]


@pytest.mark.parametrize("case", CASES)
def test_chains_give_the_evidence(case):
    model, exact = case()
    assert fl.fit(model, method="mcmc", rng=0).log_evidence == pytest.approx(exact, abs=TOLERANCE)


@pytest.mark.parametrize("case", [bounded, two_modes, walls, banana, funnel, stairs, unknown_prior_scale])
def test_every_kind_of_proposal_gives_the_evidence(case):
    model, exact = case()
    post = fl.fit(model, rng=0)
    assert post.method == "importance"
    assert post.log_evidence == pytest.approx(exact, abs=0.05)


def test_hundreds_of_coordinates_take_further_powers(monkeypatch):
    model, exact = log_gammas(300)
    post, again = (fl.fit(model, method="mcmc", rng=0) for _ in range(2))
    assert post.log_evidence == pytest.approx(exact, abs=TOLERANCE)
    monkeypatch.setattr(evidence, "MAX_POWERS", 2)
    monkeypatch.setattr(evidence, "MAX_DRAWS", 1000)
    with pytest.raises(fl.InferenceError, match=r"log_evidence cannot be found to 0\.1 nats.*standard error"):
        _ = again.log_evidence


def test_the_standard_error_is_that_of_repeated_runs(rng):
    """From N(0, 1) to N(3, 1) in two steps, with each draw repeated as a sticky chain's are. The log ratio is zero."""
    powers, scores = [0, 0.5, 1], []
    for _ in range(200):
        levels = [3 * rng.normal(3 * power, 1, (4, 100)).repeat(4, axis=1) - 4.5 for power in powers]
        log_mass, variances, _ = evidence._estimate(powers, levels)
        scores.append(log_mass / np.sqrt(variances.sum()))
    assert np.mean(scores) == pytest.approx(0, abs=4 / np.sqrt(200))
    assert np.std(scores) == pytest.approx(1, abs=4 / np.sqrt(400))


def test_it_is_computed_once_and_only_on_demand(monkeypatch, tmp_path):
    model, _ = bounded()
    with monkeypatch.context() as patch:
        patch.setattr(evidence, "_Path", None)
        posts = [fl.fit(model, method="mcmc", rng=0, threads=threads) for threads in (1, 2, 2)]
        str(posts[0])
    posts[1].save(tmp_path / "fit")
    value, copy = posts[0].log_evidence, pickle.loads(pickle.dumps(posts[2]))
    monkeypatch.setattr(evidence, "_Path", None)
    assert [post.log_evidence for post in [*posts, copy, fl.load(tmp_path / "fit")]] == [value] * 5


def test_there_is_none_under_an_improper_prior():
    assert fl.fit(fl.GLM(*linear_data(30, 2), prior=Flat()), method="mcmc", rng=0).log_evidence is None


def test_a_function_that_has_changed_is_refused_and_so_is_its_saved_copy(tmp_path):
    from scipy.special import struve  # which keeps the function in Python

    level = [0.0]
    post = fl.fit(fl.Custom(lambda v: level[0] - v[0] ** 2 + 0 * struve(0, v[0]), [0.0]), method="mcmc", rng=0)
    level[0] = 1.0
    post.save(tmp_path / "fit")
    for result in (post, fl.load(tmp_path / "fit")):
        with pytest.raises(fl.InferenceError, match="have changed since the fit"):
            _ = result.log_evidence
