import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from threadpoolctl import threadpool_info, threadpool_limits

import fastlap as fl
from fastlap._core.mcmc.nuts import NoUTurn
from fastlap._core.mcmc.samplers import Langevin, RandomWalk, SplitHamiltonian
from fastlap._core.targets.foreign import Callback
from fastlap.engine import progress
from fastlap.engine.results.diagnostics import Series
from support import reference
from support.densities import BASIS, FEW

METHODS = ["rw", "mala", "hmc", "nuts"]


@pytest.fixture(scope="module")
def skewed():
    return fl.LogDensity(FEW, basis=BASIS, prior=fl.priors.Normal(3))


@pytest.fixture(scope="module")
def exact():
    return reference.GridPosterior(BASIS, FEW, 3)


@pytest.mark.parametrize("method", METHODS)
def test_against_two_dimensional_quadrature(simd_path, method, skewed, exact):
    run = fl.sample(skewed, method=method, draws=25_000, rng=0)
    assert run.values.shape == (4, 25_000, 2)
    assert run.rhat.max() < 1.01
    assert np.all(np.abs(run.mean - exact.mean) < 4 * run.mcse_mean)
    assert np.all(np.abs(run.sd - exact.sd) < 4 * run.mcse_sd)
    product = Series(run.values.prod(axis=2))
    assert abs(run.values.prod(axis=2).mean() - exact.mass @ exact.points.prod(axis=1)) < 4 * product.mcse_mean()
    # The test has the power to tell the posterior from its Laplace approximation.
    assert np.max(np.abs(fl.laplace(skewed).mode - exact.mean) / run.mcse_mean) > 20


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("size", [5, 43, 70])
def test_in_many_dimensions_the_score_has_mean_zero_and_unit_covariance_with_the_position(method, size, rng):
    """E[grad] = 0 and E[(v - mode) . grad] = -dim hold for any smooth posterior, by parts."""
    basis = fl.bases.BSpline(size, (0, 1))
    model = fl.LogDensity(rng.beta(2, 3, 300), basis=basis, prior=fl.priors.Roughness(2, size**2 / 50))
    thin = {"rw": 100, "mala": 10, "hmc": 1, "nuts": 1}[method]
    values = fl.sample(model, method=method, draws=400 * thin, warmup=100 * thin, rng=0).values[:, ::thin]
    gradients = np.array([[model.grad(v) for v in chain] for chain in values])
    for series in [gradients[..., 0], gradients[..., -1], ((values - model.start()) * gradients).sum(axis=2) + size]:
        assert abs(series.mean()) < 4 * Series(series).mcse_mean()


def test_the_noise_is_independent_and_standard_normal(simd_path):
    """On a flat density a random walk takes every step, so its steps are the noise itself."""
    chain = RandomWalk(Callback(37, lambda v: 0), np.zeros(37), np.eye(37), np.random.SFC64(0))
    chain.move_to(np.zeros(37))
    chain.step_size, positions = 1, np.empty((30_000, 37))
    chain.run(positions)
    noise = np.diff(positions, axis=0).ravel()
    assert stats.kstest(noise, "norm").pvalue > 1e-3
    assert stats.binomtest(int(np.sum(np.abs(noise) > 3.5)), len(noise), 2 * stats.norm.sf(3.5)).pvalue > 1e-3
    for series in (noise, noise**2):
        assert max(abs(np.corrcoef(series[lag:], series[:-lag])[0, 1]) for lag in range(1, 17)) < 4.5 / np.sqrt(
            len(noise)
        )


def chain_on(kind, value, gradient, dim=1):
    chain = kind(Callback(dim, value, gradient), np.zeros(dim), np.eye(dim), np.random.PCG64(0))
    chain.move_to(np.full(dim, 0.5))
    return chain


@pytest.mark.parametrize("step_size", [0.1, 0.9, 5])
def test_split_hmc_is_exact_for_a_gaussian_at_any_step_size(step_size):
    chain = chain_on(SplitHamiltonian, lambda v: -v @ v / 2, lambda v: -v, dim=11)
    chain.step_size = step_size
    chain.run(np.empty((50, 11)), 1)
    assert chain.acceptance_sum == pytest.approx(50, abs=1e-10)


@pytest.mark.parametrize("refits", [False, True])
def test_split_hmc_may_refit_its_gaussian_while_it_adapts_and_never_after(refits):
    """The prior's 10 draws in 1000 are the only error, since the draws' own noise cancels for a Gaussian."""
    means, sds = np.array([0.3, -0.2, 0]), np.array([1.15, 0.9, 1])
    chain = chain_on(
        SplitHamiltonian, lambda v: -np.sum(((v - means) / sds) ** 2) / 2, lambda v: (means - v) / sds**2, 3
    )
    chain.refits = refits
    chain.run(np.empty((1000, 3)), adapt=True)
    fitted = chain.gaussian
    assert np.allclose(fitted, [means, sds] if refits else [[0], [1]], atol=0.01, rtol=0)
    chain.run(np.empty((100, 3)))
    assert np.array_equal(chain.gaussian, fitted)


@pytest.mark.parametrize("kind", [RandomWalk, Langevin, SplitHamiltonian, NoUTurn])
def test_undefined_points_are_rejected_and_counted(kind):
    chain = chain_on(kind, lambda v: -v @ v / 2 if v[0] > 0 else np.nan, lambda v: -v)
    values = np.empty((8000, 1))
    chain.run(values, 1)
    assert values.min() > 0
    assert chain.undefined > 0
    assert abs(values.mean() - np.sqrt(2 / np.pi)) < 4 * Series(values.T).mcse_mean()


@pytest.mark.parametrize("kind", [RandomWalk, Langevin, SplitHamiltonian, NoUTurn])
def test_a_failure_in_the_target_reaches_the_caller(kind):
    chain = chain_on(kind, lambda v: -v @ v / 2 if v[0] < 2 else 1 / 0, lambda v: -v)
    with pytest.raises(ZeroDivisionError):
        chain.run(np.empty((10_000, 1)), 1)


@pytest.mark.parametrize(("method", "target"), [("rw", 0.337), ("mala", 0.574), ("hmc", 0.9), ("nuts", 0.8)])
def test_warm_up_rescues_a_wrong_covariance(method, target, skewed):
    run = fl.sample(skewed, method=method, cov=400 * fl.laplace(skewed).cov, warmup=1000, rng=0)
    assert run.acceptance_rate == pytest.approx(target, abs=0.1)


@pytest.mark.parametrize("method", METHODS)
def test_given_settings_are_kept(method, skewed):
    init = np.array([[1.0, -1.0], [2.0, 0.5]])
    run = fl.sample(skewed, method=method, chains=2, init=init, step_size=1e-9, warmup=3, draws=2, rng=0)
    assert run.step_size == 1e-9
    assert_allclose(run.values[:, -1], init, atol=1e-4)
    assert "do not rely" in str(run)


def test_nuts_keeps_a_skewed_law_exactly_even_with_steps_that_are_too_long(rng):
    """From an exact draw, a correct kernel gives an exact draw, however badly it mixes."""
    chain = chain_on(NoUTurn, lambda v: np.sum(2 * v - np.exp(v)), lambda v: 2 - np.exp(v), dim=2)
    ends, moved = np.empty((10_000, 1, 2)), 0
    for end in ends:
        start = np.log(rng.gamma(2, size=2))
        chain.step_size = rng.choice([0.3, 1.0])
        chain.move_to(start)
        chain.run(end)
        moved += not np.array_equal(end[0], start)
    assert moved > len(ends) / 2
    assert stats.kstest(np.exp(ends).ravel(), stats.gamma(2).cdf).pvalue > 1e-3
    assert stats.kstest(np.exp(ends).sum(axis=2).ravel(), stats.gamma(4).cdf).pvalue > 1e-3


def test_nuts_stops_near_half_a_turn_at_every_step_size():
    """Without the checks across the seam, some step sizes skip over the U-turn and run to the greatest depth."""
    for step_size in np.linspace(0.1, 0.45, 15):
        chain = chain_on(NoUTurn, lambda v: -v @ v / 2, lambda v: -v, dim=100)
        chain.step_size = step_size
        chain.run(np.empty((30, 100)))
        assert 0.8 * np.pi < step_size * chain.evaluations / 30 < 2.3 * np.pi


def test_a_given_covariance_shapes_the_steps(skewed):
    run = fl.sample(skewed, method="rw", cov=np.diag([1, 1e-12]), step_size=1, rng=0)
    assert run.sd[1] < 1e-3 < run.sd[0]


@pytest.mark.parametrize("method", METHODS)
def test_draws_depend_on_the_seed_and_not_on_the_threads(method, skewed):
    one, two, three = (fl.sample(skewed, method=method, rng=7, threads=n).values for n in (1, 2, 3))
    assert_array_equal(one, two)
    assert_array_equal(one, three)
    assert not np.array_equal(one[0], one[1])
    assert not np.array_equal(one, fl.sample(skewed, method=method, rng=8).values)


def test_concurrent_runs_agree_and_leave_blas_as_it_was(skewed):
    with threadpool_limits(2), ThreadPoolExecutor(4) as pool:
        before = threadpool_info()
        runs = list(pool.map(lambda _: fl.sample(skewed, rng=1).values, range(8)))
        assert threadpool_info() == before
    assert all(np.array_equal(run, runs[0]) for run in runs)


def test_progress_bar(skewed, capsys, monkeypatch):
    threads = threading.active_count()
    fl.sample(skewed, progress=True)
    assert "Sampling: 100%" in capsys.readouterr().err
    assert threading.active_count() == threads
    monkeypatch.setattr(progress, "LONG_RUN_SECONDS", 1e9)
    fl.sample(skewed)
    monkeypatch.setattr(progress, "LONG_RUN_SECONDS", 0)
    fl.sample(skewed, progress=False)
    assert not capsys.readouterr().err
    fl.sample(skewed)
    assert "Sampling" in capsys.readouterr().err


@pytest.mark.parametrize("options", ["threads=1, draws=10**7", "threads=2, draws=10**7", "warmup=10**10"])
def test_ctrl_c_ends_a_run_within_a_second(options):
    script = f"""
        import signal, threading, fastlap as fl
        signal.signal(signal.SIGINT, signal.default_int_handler)
        model = fl.LogDensity([0.2, 0.3, 0.7], basis=fl.bases.Cosine(2, (0, 1)), prior=fl.priors.Normal(1))
        try:
            print("started", flush=True)
            fl.sample(model, {options}, step_size=0.01, progress=False)
        except KeyboardInterrupt:
            print(threading.active_count(), fl.sample(model).values.shape, flush=True)
    """
    with subprocess.Popen([sys.executable, "-c", textwrap.dedent(script)], stdout=subprocess.PIPE, text=True) as child:
        watchdog = threading.Timer(30, child.kill)
        watchdog.start()
        child.stdout.readline()
        time.sleep(0.3)
        sent = time.monotonic()
        os.kill(child.pid, signal.SIGINT)
        report, delay = child.stdout.readline(), time.monotonic() - sent
        watchdog.cancel()
    assert report.strip() == "1 (4, 1000, 2)"
    assert delay < 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "gibbs"}, "method must be one of 'auto', 'rw', 'mala', 'hmc', 'nuts', not 'gibbs'"),
        ({"draws": 0}, "draws must be"),
        ({"draws": 10**12}, "past the limit"),
        ({"chains": 1.5}, "chains must be"),
        ({"warmup": -1}, "warmup must be"),
        ({"threads": 0}, "threads must be"),
        ({"step_size": np.nan}, "step_size must be"),
        ({"init": [1, 2, 3]}, r"init must have shape \(2,\) or \(4, 2\)"),
        ({"init": [1e300, 0]}, "not finite at init"),
        ({"cov": [[1, 2], [2, 1]]}, "cov must be positive definite"),
    ],
)
def test_bad_input(skewed, options, message):
    with pytest.raises(ValueError, match=message):
        fl.sample(skewed, **options)
