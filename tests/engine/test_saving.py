"""A loaded posterior gives what the fitted one gave, without its model or its data."""

import pickle

import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
import pytest
from dask.distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import fastlap as fl
from fastlap.priors import Flat, Normal
from support.archives import places, read_tree

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3000, 3))
Y = X[:, 0] > RNG.logistic(size=3000)


class Logp:
    """A callable object."""

    def __call__(self, v, scale=1.0):
        return -((v[0] - 1) ** 2) / 2 - (v[0] / scale) ** 2 / 2 - np.log(scale) + 3 * np.log(v[1]) - v[1]


def logistic(n, origin=0.0, **options):
    return fl.GLM(X[:n] + origin, Y[:n], family="binomial", **options)


def custom(*args):
    return fl.Custom(Logp(), [0.5, 2], args=args, bounds=[(-9, 9), (0, None)])


# Each with the method that must answer.
CASES = {
    "skew correction": ("skew_laplace", lambda: logistic(3000)),
    "skew correction, far from the origin": ("skew_laplace", lambda: logistic(3000, origin=1e7)),
    "prior that conflicts": ("skew_laplace", lambda: logistic(3000, prior=Normal(0.01))),
    "log density": (
        "skew_laplace",
        lambda: fl.LogDensity(X[:, 0], basis=fl.bases.Legendre(2, (-5, 5)), prior=Normal(30)),
    ),
    "known noise": ("exact", lambda: fl.GLM(X, X[:, 0] + Y, family=fl.families.Gaussian(1))),
    "improper prior": ("laplace", lambda: logistic(100, prior=Flat())),
    "few rows": ("expectation_propagation", lambda: logistic(30)),
    "nearly normal": ("checked_laplace", lambda: fl.Custom(lambda v: -(v @ v) / 2 - v[0] ** 4 / 1e4, np.ones(2))),
    "chains": ("mcmc", lambda: logistic(50)),
    "bounds, unchecked": ("laplace", custom),
    "bounds": ("importance", custom),
    "bounds and a Hyper": ("importance", lambda: custom(fl.Hyper(0.5, 3))),
    "bounds and a Hyper, by chains": ("mcmc", lambda: custom(fl.Hyper(0.5, 3))),
}


def round_trip(post, path):
    post.save(path)
    return fl.load(path)


def exact_answers(post):
    found = [
        post.names,
        post.method,
        post.check,
        post.diagnostics,
        str(post),
        post._repr_html_(),
        post.mode,
        post.log_evidence,
    ]
    found += [post.mean, post.sd, post.cov, post.interval(0.8), post.to_frame().to_numpy()]
    if lap := post.laplace:
        found += [lap.mode, lap.cov, lap.precision, lap.effective_dimension, lap.log_evidence, lap.sample(5, 0)]
    if run := post.draws:
        found += [run.values, run.rhat, run.ess_tail, run.mcse_sd, run.statistics, run.evaluations, str(run)]
    return found


@pytest.mark.parametrize("case", CASES)
def test_a_loaded_posterior_gives_the_same_answers(case, tmp_path):
    method, model = CASES[case]
    post = fl.fit(model(), method=method if method in ("laplace", "mcmc") else "auto", rng=0, progress=False)
    assert post.method == method
    loaded = round_trip(post, tmp_path / "fit")
    assert type(loaded) is fl.Posterior
    assert_equal(exact_answers(loaded), exact_answers(post))
    assert_equal(exact_answers(pickle.loads(pickle.dumps(loaded))), exact_answers(post))
    assert read_tree(tmp_path / "fit")["posterior"]["remarks"] or case != "prior that conflicts"

    is_skewed = method in ("skew_laplace", "expectation_propagation")  # whose quadratic term is in single precision
    tolerance = 1e-6 * post.sd * is_skewed
    assert np.all(np.abs(loaded.sample(100, rng=1) - post.sample(100, rng=1)) <= tolerance)
    exported, expected = loaded.to_arviz(flat=True), post.to_arviz(flat=True, log_likelihood=False)
    assert np.all(np.abs(exported.posterior["parameter"] - expected.posterior["parameter"]) <= tolerance)
    assert exported.posterior.attrs == expected.posterior.attrs
    plt.close(loaded.plot().figure)

    loaded.save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == (tmp_path / "fit").read_bytes()


def test_what_needs_the_model_says_so(tmp_path):
    loaded = round_trip(fl.fit(logistic(3000), rng=0), tmp_path / "fit")
    lap = loaded.laplace
    for call in (
        lambda: loaded.model,
        lambda: lap.model,
        lambda: loaded.to_arviz(log_likelihood=True),
        lambda: fl.accuracy(lap),
        lambda: fl.theory.next_order(lap),
        lambda: fl.theory.dimensions(lap),
        lambda: fl.theory.bvm(lap),
        lambda: fl.theory.expansions(lap, lap.mode),
    ):
        with pytest.raises(ValueError, match="needs the model and its data, which a result loaded from a file"):
            call()
    assert not hasattr(loaded, "model")


def test_laplace_forms_no_covariance_for_its_sds_or_draws():
    lap = fl.laplace(logistic(3000, origin=5.0))
    sd, draws = lap.sd, lap.sample(7, rng=0)
    assert not {"root", "cov", "precision"} & set(vars(lap))
    cov = np.linalg.inv(-lap.model.hessian(lap.mode))
    assert_allclose(sd, np.sqrt(np.diagonal(cov)), rtol=1e-6)
    assert_allclose(lap.precision, np.linalg.inv(cov), rtol=1e-6)
    assert_allclose(draws, lap.mode + np.random.default_rng(0).standard_normal((7, 4)) @ lap.root.T)
    assert_allclose(lap.loadings(X[:5, [0, 1, 2, 0]]), X[:5, [0, 1, 2, 0]] @ lap.root)


def counts(n, p, rng):
    design = rng.normal(size=(n, p)) / np.sqrt(p)
    return fl.fit(fl.GLM(design, rng.poisson(np.exp(2 + design[:, 0])), family="poisson", prior=Normal(3)), rng=0)


@pytest.mark.parametrize(("p", "sizes"), [(20, (300, 30_000)), (70, (1000, 10_000))])
def test_a_skew_correction_is_saved_without_the_rows(p, sizes, rng, tmp_path):
    """A fit holds its third derivative as a sum over its rows if those are few, or if it has many columns."""
    for n in sizes:
        post = counts(n, p, rng)
        assert post.method == "skew_laplace"
        loaded = round_trip(post, tmp_path / f"{n}")
        assert np.all(np.abs(loaded.sample(50, rng=0) - post.sample(50, rng=0)) < 1e-6 * post.sd)
    assert abs((tmp_path / f"{sizes[0]}").stat().st_size - (tmp_path / f"{sizes[1]}").stat().st_size) < 100


def test_a_wide_skew_correction_is_bounded_and_keeps_the_skewness_of_each_prediction(rng, tmp_path):
    n, levels = 3000, 80
    first, second = np.eye(levels)[rng.integers(levels, size=(2, n))]
    design = np.column_stack([first[:, 1:], second[:, 1:]])
    post = fl.fit(fl.GLM(design, rng.poisson(2, n), family="poisson", prior=Normal(3)), rng=0)
    assert post.method == "skew_laplace"
    loaded = round_trip(post, tmp_path / "fit")
    assert_array_equal(loaded.interval(), post.interval())
    arrays = [group[key] for group, key in places(read_tree(tmp_path / "fit")) if isinstance(group[key], np.ndarray)]
    assert sum(array.size for array in arrays) < 3 * len(post.names) ** 2

    rows = np.column_stack([np.ones(n), design])
    means, sds, ends = post._answer.linear(rows, 0.025)
    assert np.abs((ends.mean(axis=0) - means) / sds).max() > 0.03  # the skew that there is to lose
    assert np.abs((loaded._answer.linear(rows, 0.025)[2] - ends) / sds).max() < 0.01
    assert np.abs((loaded.sample(200, rng=0) - post.sample(200, rng=0)) / post.sd).max() < 0.02


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_a_million_rows_take_little_room(family, rng, tmp_path):
    design = rng.standard_normal((10**6, 20))
    post = fl.fit(fl.GLM(design, design[:, 0] > rng.logistic(size=10**6), family=family), rng=0)
    loaded = round_trip(post, tmp_path / "fit")
    assert (tmp_path / "fit").stat().st_size < 30_000
    assert loaded.log_evidence == post.log_evidence


def test_a_costly_evidence_is_saved_only_if_it_has_been_read(tmp_path, monkeypatch):
    monkeypatch.setattr("fastlap.engine.results.next_order.MAX_EVIDENCE_COST_TO_SAVE", 1)
    post = fl.fit(logistic(3000), rng=0)
    loaded = round_trip(round_trip(post, tmp_path / "fit"), tmp_path / "again")
    with pytest.raises(ValueError, match=r"log_evidence was not saved .* Use laplace\.log_evidence"):
        _ = loaded.log_evidence
    assert (str(loaded), loaded.laplace.log_evidence) == (str(post), post.laplace.log_evidence)
    assert post.log_evidence == round_trip(post, tmp_path / "fit").log_evidence


def assert_saved_without_its_evidence(post, path):
    loaded = round_trip(post, path)
    assert (str(loaded), repr(loaded.laplace)) == (str(post), repr(post.laplace))
    assert np.all(np.abs(loaded.sample(9, rng=0) - post.sample(9, rng=0)) < 1e-6 * post.sd)
    with pytest.raises(ValueError, match="log_evidence was not saved"):
        _ = loaded.log_evidence


def test_a_fit_is_saved_after_its_memmap_has_changed(rng, tmp_path):
    file = np.memmap(tmp_path / "X", np.float64, "w+", shape=(2**16, 17))
    file[:] = rng.normal(size=file.shape)
    model = fl.GLM(file, rng.logistic(size=len(file)) < file[:, 0], family="binomial", prior=Normal(1))
    early, late = fl.fit(model, rng=0), fl.fit(model, rng=0)
    assert round_trip(early, tmp_path / "early").log_evidence == early.log_evidence
    file[:] = -file
    assert_saved_without_its_evidence(late, tmp_path / "late")


def test_a_fit_is_saved_after_its_cluster_has_gone(tmp_path):
    options = {
        "n_workers": 1,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "silence_logs": 50,
    }
    with LocalCluster(**options) as cluster, Client(cluster):
        model = fl.GLM(da.from_array(X, (1500, 3)), da.from_array(Y, 1500), family="binomial", prior=Normal(1))
        early, late = fl.fit(model, rng=0), fl.fit(model, rng=0)
        assert round_trip(early, tmp_path / "early").log_evidence == early.log_evidence
    assert_saved_without_its_evidence(late, tmp_path / "late")
