"""A regression that is saved and loaded answers as it did before, and says what it cannot do without its data."""

import datetime
import enum
import pickle

import dask.array as da
import dask.dataframe as dd
import dateutil.tz
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special

import fastlap as fl
from fastlap._util.labels import NotStorable
from fastlap.families import Gaussian, NegativeBinomial, Robit
from fastlap.priors import Normal
from fastlap.regression.formula.column_types import _zone_to_field
from fastlap.sklearn import GLMClassifier
from support.regressions import LEVELS, saved_and_loaded

SKEWED = ["skew_laplace", "expectation_propagation"]


def assert_same_answers(loaded, fit, X, **options):
    assert type(loaded) is fl.GLMFit
    assert (str(loaded), loaded.method, loaded.log_evidence) == (str(fit), fit.method, fit.log_evidence)
    for ask in (
        lambda one: one.mean,
        lambda one: one.cov,
        lambda one: one.interval(0.8),
        lambda one: one.sample(30, rng=1),
        lambda one: one.predict(X, **options),
        lambda one: one.predict(X, level=0.9, **options),
        lambda one: one.sample_predictive(X, 30, rng=1, **options),
    ):
        # A skew correction is applied in single precision, from the rows by a fit and from their sums by a loaded one.
        tolerance = 1e-7 * np.abs(ask(fit)).max() if fit.method in SKEWED else 0
        assert_allclose(ask(loaded), ask(fit), rtol=0, atol=tolerance, strict=True)


def data(rows, family, rng):
    X = rng.normal(size=(rows, 2))
    eta = 0.5 + X @ [0.6, -0.3]
    if family.takes_trials:
        return X, 1.0 * (rng.random(rows) < special.expit(eta))
    return X, rng.negative_binomial(3, 3 / (3 + np.exp(eta))) if family.nonnegative else rng.normal(eta)


FAMILIES = [
    *[Gaussian(), Gaussian(2.0), fl.families.Binomial(), fl.families.Probit(), Robit(4), fl.families.Poisson()],
    *[NegativeBinomial(), NegativeBinomial(3.0)],
]


@pytest.mark.parametrize("method", ["laplace", "auto", "mcmc"])
@pytest.mark.parametrize("family", FAMILIES, ids=repr)
def test_every_family(family, method, rng, tmp_path):
    X, y = data(100, family, rng)
    fit = fl.glm(X, y, family=family, method=method, rng=0)
    assert_same_answers(saved_and_loaded(fit, tmp_path), fit, X[:7])


@pytest.mark.parametrize(
    ("method", "family", "rows"),
    [
        ("skew_laplace", fl.families.Binomial(), 2000),
        ("skew_laplace", fl.families.NegativeBinomial(), 5000),
        ("expectation_propagation", fl.families.Binomial(), 40),
        ("nested_laplace", fl.families.NegativeBinomial(), 40),
        ("importance", fl.families.StudentT(), 12),
    ],
)
def test_every_rung_of_the_ladder(method, family, rows, rng, tmp_path):
    X, y = data(rows, family, rng)
    fit = fl.glm(X, y, family=family, rng=0)
    assert fit.method == method
    assert_same_answers(saved_and_loaded(fit, tmp_path), fit, X[:7])


@pytest.mark.parametrize(
    ("family", "prior"),
    [
        (Gaussian(fl.Hyper(0.3, 3)), None),
        (NegativeBinomial(fl.Hyper(0.5, 20)), Normal(2)),
        (Robit(fl.Hyper(2, 20)), Normal(2)),
        (Gaussian(), Normal(fl.Hyper(0.2, 5))),
        (Gaussian(fl.Hyper(0.3, 3)), Normal(fl.Hyper(0.2, 5))),
    ],
    ids=repr,
)
def test_hypers(family, prior, rng, tmp_path):
    X, y = data(60, family, rng)
    fit = fl.glm(X, y, family=family, prior=prior, rng=0)
    assert_same_answers(saved_and_loaded(fit, tmp_path), fit, X[:7])


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    "form",
    [
        np.asarray,
        lambda X: np.column_stack([X + 1e6, np.full(len(X), 2.0)]),
        lambda X: X[:, 0],
        sparse.csr_array,
        lambda X: pd.DataFrame(X, columns=["a", "b"]),
        lambda X: pl.DataFrame(X, schema=["a", "b"]),
        lambda X: pa.table({"a": X[:, 0], "b": X[:, 1]}),
    ],
    ids=["array", "constant column", "vector", "sparse", "pandas", "polars", "pyarrow"],
)
def test_every_form_of_x(form, intercept, rng, tmp_path):
    X, y = data(500, fl.families.Poisson(), rng)
    fit = fl.glm(form(X), y, family="poisson", intercept=intercept, rng=0)
    assert_same_answers(saved_and_loaded(fit, tmp_path), fit, form(X[:7]))


def test_an_intercept_alone(rng, tmp_path):
    fit = fl.glm(np.empty((50, 0)), rng.poisson(3, 50), family="poisson", rng=0)
    assert_same_answers(saved_and_loaded(fit, tmp_path), fit, np.empty((2, 0)))


def test_dask(rng, tmp_path):
    X, y = data(3000, fl.families.Binomial(), rng)
    frame = pd.DataFrame(X, columns=["a", "b"])
    for lazy, new in ((da.from_array(X, 1000), X[:7]), (dd.from_pandas(frame, npartitions=3), frame[["b", "a"]][:7])):
        fit = fl.glm(lazy, y, family="binomial", rng=0)
        assert_same_answers(saved_and_loaded(fit, tmp_path), fit, new)


@pytest.mark.parametrize("labels", [*LEVELS.values(), [("a", 1), ("b", 2)]], ids=[*LEVELS, "two levels"])
def test_columns_are_found_by_labels_of_any_type(labels, rng, tmp_path):
    X, y = data(50, Gaussian(), rng)
    frame = pd.DataFrame(X, columns=pd.Index(labels, tupleize_cols=labels[1] == ("b", 2)))
    fit = fl.glm(frame, y, family="gaussian", method="laplace")
    loaded = saved_and_loaded(fit, tmp_path)
    pd.testing.assert_series_equal(loaded.predict(frame.iloc[5:9, ::-1]), fit.predict(frame[5:9]), check_exact=True)
    with pytest.raises(ValueError, match="X lacks the columns"):
        loaded.predict(frame.iloc[:, :1])


def test_a_label_of_ones_own_type_is_refused(rng, tmp_path):
    X, y = data(50, Gaussian(), rng)
    fit = fl.glm(pd.DataFrame(X, columns=list(enum.Enum("Dose", "low high"))), y, family="gaussian", method="laplace")
    with pytest.raises(ValueError, match=r"of type Dose.*rename\(columns=str\)"):
        fit.save(tmp_path / "fit")


@pytest.mark.parametrize("by_formula", [False, True])
def test_offsets_and_trials_by_name(by_formula, rng, tmp_path):
    frame = pd.DataFrame({"x": rng.normal(size=200), "shift": rng.normal(size=200), "n": rng.integers(5, 9, 200)})
    y = rng.binomial(frame.n, special.expit(frame.x + frame["shift"]))
    given = ("y ~ x", frame.assign(y=y)) if by_formula else (frame, y)
    fit = fl.glm(*given, family="binomial", offset="shift", trials="n", rng=0)
    loaded = saved_and_loaded(fit, tmp_path)
    assert_same_answers(loaded, fit, frame[:7])
    assert_same_answers(loaded, fit, frame[["x"]][:7], offset=0.5, trials=np.arange(7))
    with pytest.raises(ValueError, match="offset='shift' names no column"):
        loaded.predict(frame[["x", "n"]])


@pytest.mark.parametrize("weight_kind", ["counts", "sampling"])
def test_an_offset_and_weights_as_vectors(weight_kind, rng, tmp_path):
    X, y = data(300, fl.families.Poisson(), rng)
    options = {"offset": rng.normal(size=300) / 5, "weights": rng.integers(0, 4, 300), "weight_kind": weight_kind}
    fit = fl.glm(X, y, family="poisson", rng=0, **options)
    loaded = saved_and_loaded(fit, tmp_path)
    assert_same_answers(loaded, fit, X[:7], offset=np.arange(7) / 7)
    with pytest.raises(ValueError, match="fitted with an offset"):
        loaded.predict(X)


def test_an_estimators_posterior(rng, tmp_path):
    X, y = data(200, fl.families.Binomial(), rng)
    fit = GLMClassifier(random_state=0).fit(pd.DataFrame(X, columns=["age", "dose"]), y).posterior_
    loaded = saved_and_loaded(fit, tmp_path)
    assert loaded.names == ["Intercept", "age", "dose"]
    assert_same_answers(loaded, fit, X[:7])


class TestALoadedFit:
    @pytest.fixture
    def fit(self, rng):
        X, y = data(100, fl.families.Poisson(), rng)
        frame = pd.DataFrame({"x": X[:, 0], "g": rng.choice(["a", "b"], 100), "y": y})
        return fl.glm("y ~ cr(x, df=3) + C(g, Sum)", frame, family="poisson", rng=0)

    @pytest.mark.parametrize(
        ("purpose", "ask"),
        [
            ("`model`", lambda loaded: loaded.model),
            ("log_likelihood", lambda loaded: loaded.log_likelihood()),
            ("log_likelihood=True", lambda loaded: loaded.to_arviz(log_likelihood=True)),
        ],
    )
    def test_says_what_needs_the_data(self, purpose, ask, fit, tmp_path):
        with pytest.raises(ValueError, match=f"^{purpose} needs the model and its data"):
            ask(saved_and_loaded(fit, tmp_path))

    def test_exports_its_draws(self, fit, tmp_path):
        exported = saved_and_loaded(fit, tmp_path).to_arviz()
        live = fit.to_arviz()
        for name in fit.names:
            assert_allclose(exported.posterior[name], live.posterior[name], atol=1e-7)
        assert not hasattr(exported, "log_likelihood")

    def test_can_be_saved_again_and_pickled(self, fit, tmp_path):
        loaded = saved_and_loaded(fit, tmp_path)
        loaded.save(tmp_path / "again")
        assert (tmp_path / "again").read_bytes() == (tmp_path / "fit.fastlap").read_bytes()
        assert_same_answers(pickle.loads(pickle.dumps(loaded)), fit, {"x": [0, 9], "g": "b"})


def test_only_the_posterior_of_a_glm_makes_a_fit():
    with pytest.raises(TypeError, match="posterior must be"):
        fl.GLMFit(fl.GLM([0, 1, 2], [1, 0, 2], family="poisson"))
    with pytest.raises(TypeError, match="that of a Custom"):
        fl.GLMFit(fl.fit(fl.Custom(lambda v: -(v[0] ** 2), [1.0]), method="laplace"))


def test_a_million_rows_take_under_a_megabyte(rng, tmp_path):
    X = rng.standard_normal((1_000_000, 20), np.float32)
    fit = fl.glm(X, rng.random(len(X)) < special.expit(X[:, 0]), family="binomial", rng=0)
    assert_same_answers(saved_and_loaded(fit, tmp_path), fit, X[:7])
    assert (tmp_path / "fit.fastlap").stat().st_size < 1e6


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/New_York", datetime.timezone(datetime.timedelta(hours=-7))])
@pytest.mark.parametrize("held_as", ["dates", "categories", "ordered categories"])
def test_text_beside_a_date_is_still_read_in_that_dates_time_zone(zone, held_as, rng, tmp_path):
    times = pd.date_range("2020-01-01", periods=48, freq="h", tz=zone)
    column = times if held_as == "dates" else pd.Categorical(times, ordered="ordered" in held_as)
    comparison = "==" if held_as == "categories" else ">="
    frame = pd.DataFrame({"t": column, "y": rng.normal(size=48)})
    fit = fl.glm(f'y ~ I(t {comparison} "2020-01-02 00:00:00")', frame, family="gaussian", method="laplace")
    assert np.flatnonzero(np.diff(fit.predict(frame)))[0] == 23
    assert_same_answers(saved_and_loaded(saved_and_loaded(fit, tmp_path), tmp_path), fit, frame)


def test_a_time_zone_without_a_name_is_refused():
    summer_time = dateutil.tz.tzstr("EST5EDT")
    with pytest.raises(NotStorable, match="its column has the time zone"):
        _zone_to_field(summer_time)


@pytest.mark.parametrize("limits", ["min=0", "max=0.5", "min=0, max=0.5"])
def test_a_clip_by_keywords(limits, rng, tmp_path):
    frame = pd.DataFrame({"x": [-1, 0.25, 1, 2], "y": rng.normal(size=4)})
    fit = fl.glm(f"y ~ 0 + np.clip(x, {limits})", frame, family=Gaussian(1), method="laplace")
    clipped = frame.x.clip(0 if "min" in limits else None, 0.5 if "max" in limits else None)
    assert_allclose(saved_and_loaded(fit, tmp_path).predict(frame), fit.mean[0] * clipped)
