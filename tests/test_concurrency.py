import hashlib
import multiprocessing
import os
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import fastlap as fl
from fastlap._util.lock import _lock
from support.children import in_child


def cauchy(v, y):
    return -np.sum(np.log1p((y - v[0]) ** 2)) - v[1] ** 2 / 2


def regression(rng, n, p):
    X = rng.normal(size=(n, p))
    return X, X[:, 0] > rng.logistic(size=n)


def density(rng, threads):
    fit = fl.density(rng.gamma(3, size=2**20 + 1000), rng=1, threads=threads)  # in two parts
    return fit.mean, *fit.band([1, 2, 5], simultaneous=True), fit.ppf(np.linspace(0, 1, 20_000))


def glm(rng, threads):
    X, y = regression(rng, 30_000, 40)
    fit = fl.glm(X, y, family="binomial", rng=1, threads=threads)
    return fit.mean, fit.cov, fit.log_evidence, *fit.predict(X[:2000], level=0.9), fit.sample(2000, rng=2)


def gaussian(rng, threads):
    fit = fl.glm(*regression(rng, 20_000, 30), family="gaussian", rng=1, threads=threads)
    return fit.mean, fit.cov, fit.interval()


def custom(rng, threads):
    fit = fl.fit(fl.Custom(cauchy, [0, 0], args=(rng.standard_cauchy(30),)), method="mcmc", rng=1, threads=threads)
    return fit.draws.values, fit.cov


def unrecordable(v, y):
    """A record has no address to give, so this goes to Numba."""
    return cauchy(v, y) if v.ctypes.data else 0.0


def custom_by_numba(rng, threads):
    run = fl.sample(fl.Custom(unrecordable, [0, 0], args=(rng.standard_cauchy(30),)), rng=1, threads=threads)
    assert "Compiled by Numba" in str(run)
    return (run.values,)


def sample(rng, threads):
    model = fl.GLM(*regression(rng, 3000, 4), family="probit", threads=threads)  # long enough to watch
    return (fl.sample(model, draws=300, rng=1, threads=threads).values,)


JOBS = [density, glm, gaussian, custom, custom_by_numba, sample]


def bits(job, threads=2):
    return hashlib.sha256(b"".join(np.asarray(a).tobytes() for a in job(np.random.default_rng(0), threads))).hexdigest()


@pytest.fixture(scope="module")
def alone():
    return [bits(job, threads=1) for job in JOBS]


def test_threads_give_the_same_bits_and_leave_global_state_alone(alone):
    def state():
        legacy = np.random.get_state()[1].tobytes()  # noqa: NPY002
        return threadpool_info(), threading.active_count(), legacy, list(warnings.filters), np.geterr()

    with threadpool_limits(2):
        before = state()
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(bits, 2 * JOBS)) == 2 * alone
        assert state() == before


def test_threads_may_share_a_model_and_a_result(rng):
    def answers(fit, model):
        return [*fit.band(np.linspace(-3, 3, 50), simultaneous=True), fit.cdf(0.3), fl.laplace(model).cov]

    def fresh():
        model = fl.LogDensity(x, basis=fl.bases.Cosine(12, (-5, 5)), prior=fl.priors.Sobolev(2, 10))
        return fl.density(x, rng=0), model

    x = rng.normal(size=500)
    expected, shared = answers(*fresh()), fresh()
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(lambda _: answers(*shared), range(4))), 4 * [expected])


def test_formulas_on_threads_leave_the_warning_filters_alone(rng):
    def mode(_):
        return fl.glm("y ~ x + C(g)", frame, family="gaussian", method="laplace").mode

    frame = {"y": rng.normal(size=50), "x": rng.normal(size=50), "g": np.arange(50) % 3}
    expected, filters, interval = mode(0), list(warnings.filters), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            np.testing.assert_equal(list(pool.map(mode, range(16))), 16 * [expected])
    finally:
        sys.setswitchinterval(interval)
    assert warnings.filters == filters


@pytest.mark.parametrize("dtypes", [{}, {"x": "Float64", "g": "Int64", "s": "category"}])
def test_pandas_swaps_the_warning_filters_only_under_the_lock(dtypes, rng, monkeypatch):
    def fits(frame, X, y):
        fl.glm("y ~ x + C(g) + s", frame, family="gaussian", offset="x", method="laplace").predict(frame, level=0.9)
        fl.glm(X, y, family="gaussian", method="laplace").predict(X, level=0.9)
        fl.density(y, method="laplace").pdf(y)
        fl.density(X, method="laplace")

    def data():
        frame = pd.DataFrame(columns).astype(dtypes)
        return frame, frame[["x", "y"]], frame["x"] ** 2

    columns = {"y": rng.normal(size=50), "x": rng.normal(size=50), "g": np.arange(50) % 3, "s": list("ab" * 25)}
    fits(*data())  # imports swap them too
    fresh, held, enter = data(), [], warnings.catch_warnings.__enter__
    monkeypatch.setattr(
        warnings.catch_warnings, "__enter__", lambda self: held.append(_lock._is_owned()) or enter(self)
    )
    fits(*fresh)
    assert set(held) == {True}


def fork_during_fits():
    """One thread is inside a model's lazy quadrature, and another is compiling, when the process forks."""
    inside, forked = threading.Event(), threading.Event()

    def stalling(x):
        if armed:
            inside.set()
            forked.wait()
        return np.column_stack([x, x * x])

    armed = False
    model = fl.LogDensity([0.2, 0.4, 0.5], basis=fl.bases.Dictionary(stalling, (0, 1)), prior=fl.priors.Normal(1))
    armed = True
    bits(glm)
    with ThreadPoolExecutor(2) as threads:
        threads.submit(fl.laplace, model), threads.submit(bits, custom)
        inside.wait()
        time.sleep(0.3)
        try:
            with multiprocessing.get_context("fork").Pool(2) as pool:
                return pool.map_async(bits, JOBS).get(120)
        finally:
            forked.set()


def test_a_fork_in_the_middle_of_other_fits(alone):
    assert in_child(fork_during_fits) == alone


def test_under_joblib(alone):
    joblib = pytest.importorskip("joblib")
    model = fl.Custom(lambda v: -(v @ v), [1.0])
    try:
        calls = [*map(joblib.delayed(bits), JOBS), joblib.delayed(fl.laplace)(model)]
        *found, laplace = joblib.Parallel(2, timeout=300)(calls)
    finally:
        joblib.externals.loky.get_reusable_executor().shutdown()
    assert found == alone
    assert laplace.cov == pytest.approx(0.5)


def tasks():
    return set(os.listdir("/proc/self/task"))


def stat(task):
    """Its state, and its clock ticks on a CPU."""
    try:
        fields = Path(f"/proc/self/task/{task}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return "gone", 0
    return fields[0], int(fields[11]) + int(fields[12])


def watch_threads():
    """The most threads that were ever started beside the caller's, by job; and the ticks that BLAS's own ran for."""
    bits(sample)  # the main thread has set BLAS's limit before, and others must still be able to
    blas = tasks() - {str(threading.get_native_id())}
    while any(stat(task)[0] == "R" for task in blas):  # they spin for a while after they start
        time.sleep(0.05)
    ticks, most = sum(stat(task)[1] for task in blas), {}
    for job in (density, glm, gaussian, sample):
        for threads in (1, 3):
            with ThreadPoolExecutor(1) as pool:
                caller = str(pool.submit(threading.get_native_id).result())
                others, counts, running = tasks() - {caller}, [0, 0], pool.submit(bits, job, threads)
                while not running.done():
                    counts.append(sum(stat(task)[0] == "R" for task in tasks() - others - {caller}))
                    time.sleep(0.001)
                running.result()
            # A thread that has been joined can linger for an instant beside the next, so a count must recur.
            most[f"{job.__name__} {threads}"] = float(np.quantile(counts, 0.9))
    return most, sum(stat(task)[1] for task in blas) - ticks


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_more_busy_threads_than_were_asked_for():
    most, blas_ticks = in_child(watch_threads, OPENBLAS_NUM_THREADS="4", OMP_NUM_THREADS="4")
    assert all(count <= int(name[-1]) for name, count in most.items()), most
    assert most["sample 3"] > 1
    assert blas_ticks == 0
