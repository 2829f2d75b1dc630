import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from threadpoolctl import threadpool_info, threadpool_limits

import fastlap as fl
from support.children import command, environment, in_child
from support.routes import InPython

# Each prepares a call that takes many seconds. Overlapping or repeated views keep the data small.
rng = np.random.default_rng(0)
Z = rng.normal(size=2**20)


def design(n, p):
    return sliding_window_view(Z[: n + p - 1], p)


def outcomes(n):
    return Z[:n] > rng.logistic(size=n)


def density_of_a_huge_sample():
    return lambda: fl.density(np.broadcast_to(np.int8(1), 10**10), resolution=1, threads=2)


def density_of_three_columns():
    x = np.column_stack([Z, Z**2 + Z[::-1], np.exp(np.roll(Z, 1))])
    return lambda: fl.density(x, progress=False)


def glm():
    return lambda: fl.glm(design(100_000, 50), outcomes(100_000), family=fl.families.Robit(3), method="mcmc", threads=2)


def laplace():
    model = fl.GLM(design(16_000, 500), Z[:16_000] > 0, family="binomial", prior=fl.priors.Flat())  # separated
    return lambda: fl.laplace(model, threads=2)


def one_wide_hessian():
    model = fl.GLM(design(30_000, 2600), outcomes(30_000), family="binomial", prior=fl.priors.Normal(1))
    return lambda: model.hessian(np.zeros(model.dim))


def placing_the_default_prior():
    X, y = design(60_000, 1000), outcomes(60_000)
    return lambda: fl.GLM(X, y, family="binomial")


def fit_by_importance():
    model = fl.Custom(lambda v: -np.sum(np.log1p(np.square(Z[::2] - v[0] * v[1]))) / 2**16 - v @ v, [0.5, 0.2])
    return lambda: fl.fit(model, threads=2)


def accuracy():
    lap = fl.laplace(fl.GLM(design(50_000, 5), outcomes(50_000), family="binomial"))
    return lambda: fl.accuracy(lap, draws=10**6, threads=2)


def empirical_bayes():
    model = fl.GLM(design(2000, 5), outcomes(2000), family="binomial", prior=fl.priors.Normal(fl.Hyper(0.1, 10)))
    return lambda: fl.empirical_bayes(model, draws=10**6, threads=2, progress=False)


def predict():
    fit = fl.glm(design(40, 2), outcomes(40), family="binomial", method="mcmc", rng=0)
    return lambda: fit.predict(design(10**6, 2), level=0.9)


def band():
    fit = fl.density(Z[:300], basis=fl.bases.Cosine(8, (-6, 6)), rng=0)
    return lambda: fit.band(Z, simultaneous=True)


def weighted_gram():
    return lambda: fl.kernels.weighted_gram(design(10**6, 1000), Z[: 10**6])


def log_partition():
    psi = np.zeros((200_000, 1500))  # untouched pages take no memory
    return lambda: fl.kernels.log_partition(psi, np.zeros(1500))


def newton():
    def slow(v):
        time.sleep(0.01)
        return v @ v

    return lambda: fl.kernels.newton(slow, np.ones(100))


class Slow:
    def __call__(self, v):
        time.sleep(0.001)
        return -(v @ v)


def uncompiled_search():
    model = fl.Custom(InPython(Slow()), np.ones(50))
    assert not model.compiled
    return lambda: fl.fit(model)


def uncompiled_chains():
    model = fl.Custom(InPython(Slow()), [1.0])
    return lambda: fl.sample(model, draws=10**6, progress=False)


CALLS = [
    density_of_a_huge_sample,
    density_of_three_columns,
    glm,
    laplace,
    one_wide_hessian,
    placing_the_default_prior,
    fit_by_importance,
    accuracy,
    empirical_bayes,
    predict,
    band,
    weighted_gram,
    log_partition,
    newton,
    uncompiled_search,
    uncompiled_chains,
]


def small_fit():
    return fl.glm(design(200, 2), Z[200:400] > 0, family="binomial", rng=0).mean.tolist()


def serve():
    """Makes each call that is named on its input, and reports how it ended and what it left behind."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threadpool_limits(2)
    before = 1, threadpool_info(), small_fit()
    for name in sys.stdin:
        call = globals()[name.strip()]()
        try:
            print("started", flush=True)
            call()
            print("finished", flush=True)
        except KeyboardInterrupt:
            print("interrupted", flush=True)
        print((threading.active_count(), threadpool_info()[: len(before[1])], small_fit()) == before, flush=True)


@pytest.fixture(scope="module")
def child():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command(serve), env=environment(), **pipes) as process:
        watchdog = threading.Timer(300, process.kill)
        watchdog.start()
        yield process
        watchdog.cancel()
        process.kill()


@pytest.mark.parametrize("call", CALLS)
def test_ctrl_c_is_heard_and_leaves_nothing_behind(call, child):
    print(call.__name__, file=child.stdin, flush=True)
    assert child.stdout.readline() == "started\n"
    time.sleep(0.25)
    sent = time.monotonic()
    os.kill(child.pid, signal.SIGINT)
    ending, delay = child.stdout.readline(), time.monotonic() - sent
    assert (ending, child.stdout.readline()) == ("interrupted\n", "True\n")
    assert delay < 3  # a busy machine stretches the fraction of a second that it takes


def interrupt_at_random():
    """BLAS before and after many interrupts, each at some instant of a short call."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    threadpool_limits(2)
    lap = fl.laplace(fl.GLM(design(20, 1), outcomes(20), family="binomial"))
    before = threadpool_info()
    for delay in rng.uniform(1e-5, 3e-4, 1000):
        try:
            signal.setitimer(signal.ITIMER_REAL, delay)
            while True:
                lap.sample(1, rng)
        except KeyboardInterrupt:
            pass
    return before, threadpool_info()


def test_an_interrupt_at_any_instant_gives_blas_its_threads_back():
    before, after = in_child(interrupt_at_random)
    assert after == before
