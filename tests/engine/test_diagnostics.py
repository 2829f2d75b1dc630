import arviz as az
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal, stats

from fastlap._core.mcmc.diagnostics import scores_by_half_rank
from fastlap.engine.results.diagnostics import Series

if az.__version__.startswith("0."):
    az.Numba.disable_numba()  # its compiled mcse fails on NumPy 2.4


def autoregressive(rng, correlation, chains=4, draws=1000):
    noise = rng.normal(size=(chains, draws + 500)) * np.sqrt(1 - correlation**2)
    return signal.lfilter([1], [1, -correlation], noise)[:, 500:]


CASES = {
    "independent": lambda rng: autoregressive(rng, 0),
    "sticky": lambda rng: autoregressive(rng, 0.9),
    "antithetic": lambda rng: autoregressive(rng, -0.7),
    "slow enough for the FFT": lambda rng: autoregressive(rng, 0.998, draws=3000),
    "chains apart": lambda rng: autoregressive(rng, 0.3) + np.arange(4)[:, None],
    "chains of unequal spread": lambda rng: autoregressive(rng, 0.3) * np.arange(1, 5)[:, None],
    "ties": lambda rng: autoregressive(rng, 0.5, draws=300).repeat(3, axis=1),
    "heavy tails": lambda rng: rng.standard_cauchy((3, 500)),
    "odd length": lambda rng: autoregressive(rng, 0.5, draws=333),
    "short": lambda rng: autoregressive(rng, 0.5, chains=2, draws=11),
}


@pytest.mark.parametrize("case", CASES)
def test_against_arviz(case, rng):
    series = CASES[case](rng)
    assert Series(series).rhat() == pytest.approx(az.rhat(series), rel=1e-9)
    assert Series(series).ess_bulk() == pytest.approx(az.ess(series, method="bulk"), rel=1e-9)
    assert Series(series).ess_tail() == pytest.approx(az.ess(series, method="tail", prob=(0.05, 0.95)), rel=1e-9)
    assert Series(series).mcse_mean() == pytest.approx(az.mcse(series, method="mean"), rel=1e-9)
    assert Series(series).mcse_sd() == pytest.approx(az.mcse(series, method="sd"), rel=1e-9)


def test_monte_carlo_errors_predict_the_spread_over_repeats(rng):
    repeats = 400
    runs = [autoregressive(rng, 0.6) for _ in range(repeats)]
    estimates = [(run.mean(), run.std(), np.quantile(run, 0.975)) for run in runs]
    errors = [(Series(run).mcse_mean(), Series(run).mcse_sd(), *Series(run).mcse_quantiles(0.975)) for run in runs]
    # An sd from this many repeats has a relative error of (2 repeats)^-1/2.
    np.testing.assert_allclose(np.mean(errors, axis=0), np.std(estimates, axis=0), rtol=4 / np.sqrt(2 * repeats))


def test_a_stuck_chain_never_looks_healthy():
    series = np.full((4, 100), 0.1)
    assert not Series(series).rhat() < 1.01
    assert not Series(series).ess_bulk() > 10
    assert not Series(series + np.arange(4)[:, None]).rhat() < 1.01


@pytest.mark.parametrize("size", [1, 2, 8, 4001, 200_000])
def test_normal_scores_are_bloms(size):
    ranks = np.arange(2, 2 * size + 1) / 2
    assert_allclose(scores_by_half_rank(size), stats.norm.ppf((ranks - 3 / 8) / (size + 1 / 4)), rtol=0, atol=1e-10)
