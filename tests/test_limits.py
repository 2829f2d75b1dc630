import gc
import os
import resource
import sys
from pathlib import Path

import numpy as np
import pytest

import fastlap as fl
from fastlap.bases import BSpline, Cosine, Dictionary, Fourier, Legendre, Tensor
from fastlap.priors import Normal, Truncation
from support.children import in_child

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, and needs RLIMIT_AS to be enforced")
UNIT = (0, 1)


def memory():
    """Bytes of address space, and bytes resident."""
    return [int(pages) * os.sysconf("SC_PAGE_SIZE") for pages in Path("/proc/self/statm").read_text().split()[:2]]


def nothing(*shape):
    return np.broadcast_to(np.int8(0), shape)


def excesses():
    """Calls past each limit, with what the refusal must say."""
    rng = np.random.default_rng(0)
    x = rng.random(600_000)
    y = x > rng.random(len(x))
    fit, curve = fl.glm(x, y, family="binomial", rng=0), fl.density(x[:100], rng=0)
    hyper = fl.GLM(x[:50], y[:50], family="binomial", prior=Normal(fl.Hyper(1, 2)))
    frame = {"y": x[:50_000], "id": np.arange(50_000), "a": np.arange(50_000) % 200, "b": np.arange(50_000) // 250}
    fl.GLM("y ~ a", frame, family="gaussian")
    many = tuple(fl.Hyper(1, 2) for _ in range(4))
    return [
        (lambda: Cosine(10**9, UNIT), "size must be a whole number from 1 to 4096"),
        (lambda: Fourier(10**400, UNIT), "size must be a whole number from 1 to 4096"),
        (lambda: BSpline(10**9, UNIT), "to 4096"),
        (lambda: Legendre(10**9, UNIT), "to 1024"),
        (lambda: Dictionary(lambda x: np.zeros((len(x), 2000)), UNIT), "to 1024"),
        (lambda: Dictionary(np.sin, 7 * [UNIT]), "to 6"),
        (lambda: Tensor(*3 * [Cosine(4000, UNIT)]), "to 4096"),
        (lambda: Cosine(4096, UNIT)(x), "x of shape (600000,) would give 600000 x 4096 values"),
        (lambda: fl.density(x[:100], prior=Truncation(10**9)), "4096"),
        (lambda: fl.density(nothing(10**9, 4)), "at most 3"),
        (lambda: fl.density([1, 2], weights=[1e12, 1e12]), "at most 1e+12"),
        (lambda: fl.density(x, resolution=0.01), "more than 10000 distinct values"),
        (lambda: fl.GLM(nothing(10**5, 10**5), y[: 10**5], family="binomial"), "past the limit of 8192"),
        (lambda: fl.GLM("y ~ C(id)", frame, family="gaussian"), "C(id) has at least 49999 columns"),
        (lambda: fl.GLM("y ~ C(a):C(b)", frame, family="gaussian"), "past the limit of 8192"),
        (lambda: fl.GLM("y ~ id", frame | {"id": frame["id"].astype(str)}, family="gaussian"), "held as text"),
        (lambda: fl.Custom(np.sum, nothing(10**10)), "x0 must be a vector of 1 to 8192"),
        (lambda: fl.Custom(lambda v, *h: 0.0, [0], args=many), "past the limit of 3"),
        (lambda: fl.sample(fit.model, draws=10**10), "draws=10000000000"),
        (lambda: fl.sample(fit.model, chains=10**6), "chains must be a whole number from 1 to 1024"),
        (lambda: fl.accuracy(fit.laplace, draws=10**9), "draws must be a whole number from 100 to"),
        (lambda: fl.empirical_bayes(hyper, draws=10**10), "draws must be a whole number from 100 to"),
        (lambda: fit.sample(2 * 10**9), "size=2000000000 would give"),
        (lambda: fit.laplace.sample(2 * 10**9), "size=2000000000 would give"),
        (lambda: fit.sample_predictive(x, 10**6), "size=1000000 would give 1000000 x 600000 values"),
        (lambda: fit.log_likelihood(), "4000 x 600000 values"),
        (lambda: curve.rvs((10**5, 10**5)), "size=(100000, 100000) would give"),
        (lambda: fl.kernels.LogPartition(Cosine(4, UNIT), 10**9), "nodes must be a whole number from 1 to 1048576"),
        (lambda: fl.kernels.LogPartition(Legendre(1024, UNIT), 2**20), "134217728"),
        (lambda: fl.kernels.log_partition(nothing(10**4, 10**6), x), "psi has 1000000 columns"),
        (lambda: fl.kernels.weighted_gram(nothing(3, 10**6), x[:3]), "X has 1000000 columns"),
        (lambda: fl.kernels.newton(np.sum, x), "x0 must be a vector of 1 to 8192"),
    ]


def wrong_refusals():
    calls, wrong = excesses(), []
    resource.setrlimit(resource.RLIMIT_AS, (memory()[0] + 2**28, resource.getrlimit(resource.RLIMIT_AS)[1]))
    for call, message in calls:
        try:
            wrong.append([message, repr(call())])
        except Exception as error:
            if not (isinstance(error, ValueError) and message in str(error)):
                wrong.append([message, repr(error)])
    return wrong


@pytest.mark.memory
def test_past_each_limit_comes_a_refusal_and_no_large_allocation():
    assert in_child(wrong_refusals) == []


def growth_over_fits():
    """In bytes resident and in Python's objects, once the first fits have filled every cache."""

    def after(fits):
        for _ in range(fits):
            X = rng.normal(size=(300, 2))
            fl.glm(X, rng.poisson(5, 300), family="poisson", rng=rng).interval()
        gc.collect()
        return np.array([memory()[1], sys.getallocatedblocks()])

    rng = np.random.default_rng(0)
    before = after(500)
    return (after(10_000) - before).tolist()


@pytest.mark.memory
def test_memory_stays_flat_over_ten_thousand_fits():
    resident, objects = in_child(growth_over_fits)
    assert resident < 10**6  # 100 bytes a fit
    assert objects < 2000
