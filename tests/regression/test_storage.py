"""Sparse matrices, memmaps and Dask give what arrays in memory do."""

import os
import pickle
import signal
import tracemalloc

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special

import fastlap as fl
from fastlap._util.sources import OnDask

FAMILIES = ["gaussian", "binomial", "probit", "poisson", "negative_binomial", fl.families.Robit(4)]


def regression(n, family, rng):
    """With a timestamp, a column that is mostly ones, and two that are mostly zeros."""
    X = np.column_stack([1.7e9 + 1e3 * rng.normal(size=n), rng.random(n) < 0.99, rng.normal(size=(n, 2))])
    X[:, 2:] *= rng.random((n, 2)) < 0.2
    eta = (X[:, 0] - 1.7e9) / 3e3 + X[:, 2] / 2
    if family in ("poisson", "negative_binomial"):
        return X, rng.negative_binomial(3, 3 / (3 + np.exp(eta)))
    return X, eta + rng.normal(size=n) if family == "gaussian" else 1.0 * (rng.random(n) < special.expit(eta))


def assert_same(fit, expected, tolerance=1e-6):
    assert fit.method == expected.method
    assert np.all(np.abs(fit.mean - expected.mean) < tolerance * expected.sd)
    assert np.all(np.abs(fit.interval() - expected.interval()) < tolerance * expected.sd[:, None])
    assert fit.log_evidence == pytest.approx(expected.log_evidence, abs=1e-5)


def peak_bytes(job):
    tracemalloc.start()
    result = job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return result, peak


@pytest.mark.parametrize("family", FAMILIES, ids=str)
def test_sparse(family, rng):
    X, y = regression(3000, family, rng)
    options = {"family": family, "weights": rng.integers(0, 3, 3000), "offset": rng.normal(size=3000) / 9, "rng": 0}
    fit, expected = fl.glm(sparse.csr_array(X), y, **options), fl.glm(X, y, **options)
    assert_same(fit, expected, 1e-4)
    assert_allclose(
        fit.predict(sparse.csc_matrix(X[:9]), offset=0, level=0.9),
        expected.predict(X[:9], offset=0, level=0.9),
        rtol=1e-4,
    )
    assert_allclose(fit.log_likelihood(fit.mean), expected.log_likelihood(fit.mean), rtol=1e-7)
    assert_array_equal(pickle.loads(pickle.dumps(fit)).model.grad(fit.laplace.mode), fit.model.grad(fit.laplace.mode))


@pytest.mark.parametrize("kind", [sparse.coo_array, sparse.csc_matrix, sparse.lil_array, sparse.dok_array])
def test_any_sparse_format_and_dtype(kind, rng):
    X, y = rng.poisson(0.3, (200, 3)).astype(np.int8), rng.poisson(2, 200)
    assert_allclose(
        fl.laplace(fl.GLM(kind(X), y, family="poisson")).mode, fl.laplace(fl.GLM(X, y, family="poisson")).mode
    )


def test_repeated_sparse_entries_add_and_the_input_is_left_alone():
    X = sparse.csr_array(([1.0, 2, 3, 1], [1, 0, 1, 0], [0, 3, 3, 4]), shape=(3, 2))
    options = {"family": "poisson", "intercept": False}
    assert_allclose(
        fl.GLM(X, [1, 0, 2], **options).hessian([0.1, 0.2]),
        fl.GLM(X.toarray(), [1, 0, 2], **options).hessian([0.1, 0.2]),
    )
    assert_array_equal(X.indices, [1, 0, 1, 0])
    with pytest.raises(ValueError, match=r"Column 'x\[1\]' of X has 1 value.*position 2"):
        fl.GLM(sparse.csr_array([[0, 1], [1, 0], [0, np.nan]]), [1, 0, 2], **options)


def test_a_sparse_design_stays_sparse(rng):
    n, p = 400_000, 200
    X = sparse.csr_array((np.ones(n), rng.integers(0, p, n), np.arange(n + 1)))
    y = rng.poisson(np.exp(X @ rng.normal(size=p) / 3))
    fit, peak = peak_bytes(lambda: fl.glm(X, y, family="poisson", prior=fl.priors.Flat(), intercept=False, rng=0))
    assert_allclose(fit.mode, np.log(X.T @ y / X.sum(axis=0)), atol=1e-9)
    assert peak < 8 * n * p / 8


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_pickled_model_holds_its_rows_once(family, rng):
    """Beside X there are the ones, the offset, the family's two columns and y, and blocks are padded by 3%."""
    X, y = rng.normal(size=(50_000, 4)), rng.integers(2, size=50_000)
    X[:, 1] = X[:, 0] + 1e-4 * X[:, 1]  # so that the model has a recoding of the columns too
    model = fl.GLM(X, y, family=family, weights=2)
    pickled = pickle.dumps(model)
    assert len(pickled) < 1.05 * 8 * len(X) * (4 + 5)
    copy = pickle.loads(pickled)
    assert_array_equal(copy.response, model.response)
    assert copy.logp(np.zeros(model.dim)) == model.logp(np.zeros(model.dim))


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_memmap_is_not_copied(order, rng, tmp_path):
    X, y = regression(100_003, "binomial", rng)
    X = np.hstack([X, rng.normal(size=(len(X), 36))])
    np.save(tmp_path / "X.npy", np.asarray(X, order=order))
    fit, peak = peak_bytes(lambda: fl.glm(np.load(tmp_path / "X.npy", mmap_mode="r"), y, family="binomial", rng=0))
    assert_same(fit, fl.glm(X, y, family="binomial", rng=0), 1e-9)
    assert peak < X.nbytes / 3


@pytest.mark.parametrize("change", [np.negative, np.flipud, lambda X: X + (np.arange(X.size) == 5).reshape(X.shape)])
def test_a_change_to_a_memmap_leaves_the_fit_alone_or_is_refused(change, rng, tmp_path):
    X = rng.normal(size=(2**16, 17))
    X[:, 1] = np.arange(len(X)) < 400  # so that some rows shape the draws
    y = rng.logistic(size=len(X)) < X[:, 0] - 2
    file = np.memmap(tmp_path / "X", np.float64, "w+", shape=X.shape)
    file[:] = X
    fit, kept = (fl.glm(one, y, family="binomial", rng=0) for one in (file, X))
    assert_allclose(pickle.loads(pickle.dumps(fit)).log_evidence, kept.log_evidence, rtol=1e-12)
    terms = fl.theory.next_order(fit.laplace)
    file[:] = change(X)
    assert_allclose(fit.sample(100, rng=1), kept.sample(100, rng=1), atol=1e-7)
    assert_allclose(fit.predict(X[:9], level=0.9), kept.predict(X[:9], level=0.9), atol=1e-9)
    for call in (
        lambda: fit.log_evidence,
        lambda: fit.log_likelihood(fit.mean),
        lambda: fl.accuracy(fit.laplace),
        lambda: fl.sample(fit.model),
        lambda: terms.transform(np.ones((1, 18))),
    ):
        with pytest.raises(ValueError, match="file has changed"):
            call()


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(silence_logs=50, **options) as cluster, Client(cluster) as client:
        yield client


@pytest.mark.parametrize("family", FAMILIES[:4], ids=str)
def test_a_glm_on_dask(client, family, rng):
    X, y = regression(40_000, family, rng)
    weights = np.append(np.zeros(15_000), rng.integers(1, 3, 25_000))  # the first block is empty in effect
    options = {"family": family, "offset": rng.normal(size=len(y)) / 9, "rng": 0}
    fit = fl.glm(da.from_array(X, (14_000, 3)), da.from_array(y, 9000), weights=weights, **options)
    expected = fl.glm(X, y, weights=weights, **options)
    assert_same(fit, expected, 1e-4)
    assert_allclose(fit.predict(X[:5], offset=0, level=0.9), expected.predict(X[:5], offset=0, level=0.9), rtol=1e-5)
    assert_array_equal(pickle.loads(pickle.dumps(fit)).sample(5, 0), fit.sample(5, 0))


def test_a_dask_frame(rng):
    X, y = regression(30_000, "binomial", rng)
    frame = pd.DataFrame(X, columns=list("abcd")).assign(w=rng.integers(1, 3, len(y)), y=y)
    lazy = dd.from_pandas(frame, npartitions=3)
    fit = fl.glm(lazy.drop(columns="y"), lazy.y, family="binomial", weights="w")
    assert fit.names == ["Intercept", *"abcd"]
    assert_same(fit, fl.glm(frame.drop(columns="y"), frame.y, family="binomial", weights="w"))


@pytest.mark.parametrize(
    "make",
    [
        lambda x: (x[:, 0], {}),
        lambda x: (np.round(np.exp(x[:, 0]), 1), {"bounds": (0, None)}),
        lambda x: (x[:, 0] % 3, {"period": 3}),
        lambda x: (x @ [[1, 1], [0, 0.2]], {}),
    ],
    ids=["plain", "rounded", "periodic", "joint"],
)
def test_a_density_on_dask(client, make, rng):
    x, options = make(rng.normal(size=(30_000, 2)))
    weights = rng.integers(0, 2, len(x))
    fit, expected = (fl.density(data, weights=weights, rng=0, **options) for data in (da.from_array(x, 7000), x))
    assert fit.method == expected.method
    assert_allclose(fit.pdf(x[:50]), expected.pdf(x[:50]), rtol=1e-6)
    assert np.all(np.abs(np.subtract(fit.band(x[:50]), expected.band(x[:50]))) < 0.1 * np.ptp(fit.band(x[:50]), axis=0))


def test_a_dask_series_of_unknown_length(rng):
    series = pd.Series(rng.normal(size=5000))
    lazy = dd.from_pandas(series, npartitions=4)
    assert_allclose(
        fl.density(lazy[lazy > -1], method="laplace").mode,
        fl.density(series[series > -1], method="laplace").mode,
        atol=1e-6,
    )


def test_only_sums_leave_the_workers(client, rng, monkeypatch):
    sizes, reduce = [], OnDask.reduce
    monkeypatch.setattr(OnDask, "reduce", lambda *a: sizes.append(len(pickle.dumps(result := reduce(*a)))) or result)
    X = da.random.default_rng(0).normal(size=(2_000_000, 3), chunks=(500_000, 3))
    y = X[:, 0] > da.random.default_rng(1).logistic(size=2_000_000, chunks=500_000)
    fit = fl.glm(X, y, family="binomial")
    assert np.all(np.abs(fit.sample(1000, 0).mean(axis=0) - [0, 1, 0, 0]) < 4 * fit.sd)
    assert sum(sizes) < X.nbytes / 1000


def test_a_worker_may_die_during_a_fit(client, rng, monkeypatch):
    X, y = regression(40_000, "binomial", rng)
    victim, passes, reduce = min(client.run(os.getpid).values()), [], OnDask.reduce

    def killing(*arguments):
        passes.append(1)
        if len(passes) == 4:
            os.kill(victim, signal.SIGKILL)
        return reduce(*arguments)

    monkeypatch.setattr(OnDask, "reduce", killing)
    assert_same(fl.glm(da.from_array(X, 5000), y, family="binomial"), fl.glm(X, y, family="binomial"))
    assert len(passes) > 4


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: fl.density(da.where(x == 70, np.nan, x)), ValueError, "1 value that is NaN.*position 70"),
        (lambda x: fl.density(x, bounds=(0, 90)), ValueError, "9 values that are outside.*position 91"),
        (lambda x: fl.density(x, weights=50 - x), ValueError, "weights has 49 values that are negative"),
        (lambda x: fl.density(x, weights=np.ones(7)), ValueError, "weights has 7 entries, but x has 100"),
        (lambda x: fl.glm(x, x - 1, family="poisson"), ValueError, "y has 1 value that is not a count"),
        (
            lambda x: fl.glm("y ~ x", dd.from_dask_array(x, "x").to_frame(), family="poisson"),
            ValueError,
            "Pass X and y",
        ),
        (lambda x: fl.glm(x, x, family="poisson", method="mcmc"), fl.InferenceError, r"Fit X.compute\(\)"),
        (lambda x: fl.glm(x, x, family="poisson", method="laplace").log_likelihood(), ValueError, "needs every row"),
    ],
)
def test_refusals_on_dask(call, error, message):
    with pytest.raises(error, match=message):
        call(da.arange(100.0, chunks=30))


def test_a_copy_of_a_memmap_is_an_ordinary_array(rng, tmp_path):
    np.save(tmp_path / "X.npy", rng.normal(size=(2**16, 17)))
    X = np.load(tmp_path / "X.npy", mmap_mode="r").copy()
    fit = fl.glm(X, X[:, 0] > rng.logistic(size=len(X)), family="binomial", method="laplace")
    before, X[:] = fit.log_likelihood(fit.mean), 0
    assert_array_equal(fit.log_likelihood(fit.mean), before)


@pytest.mark.parametrize("split", [lambda y: y, lambda y: dd.from_pandas(y, 2, sort=False), "alike"])
def test_labels_on_dask_must_agree(split, rng):
    X = pd.DataFrame({"a": rng.normal(size=900)}, index=[f"{k:03}" for k in range(900)])
    y, lazy = pd.Series(rng.poisson(np.exp(X["a"] / 2)), X.index), dd.from_pandas(X, 3).clear_divisions()
    split = (lambda y: dd.from_pandas(y, 3, sort=False).clear_divisions()) if split == "alike" else split
    assert_allclose(fl.glm(lazy, split(y), family="poisson").mean, fl.glm(X, y, family="poisson").mean)
    with pytest.raises(ValueError, match="X and y have different pandas indexes"):
        fl.glm(lazy, split(y[::-1]), family="poisson")
    with pytest.raises(ValueError, match="x and weights have different pandas indexes"):
        fl.density(lazy["a"], weights=split(y[::-1]))


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_laplaces_evidence_outlasts_the_workers(family, rng):
    X, y = regression(3000, family, rng)
    lazy = fl.GLM(da.from_array(X, (1000, -1)), y, family=family, offset=da.from_array(y).min() * 0)
    copy = pickle.loads(pickle.dumps(fl.laplace(lazy)))
    assert copy.log_evidence == pytest.approx(fl.laplace(fl.GLM(X, y, family=family)).log_evidence, abs=1e-6)
