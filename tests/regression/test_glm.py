import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import fastlap as fl
from fastlap.engine.model.contract import smooth_target
from fastlap.families import Gaussian, Robit
from fastlap.priors import Flat, Normal, StudentT, Truncation
from support import reference
from support.data import DATA

PIMA, BIRTHWT, INSURANCE, FINNEY, LONGLEY = (
    pd.read_csv(DATA / f"{name}.csv") for name in ["pima", "birthwt", "insurance", "finney", "longley"]
)
INSURANCE = INSURANCE.assign(
    Group=pd.Categorical(INSURANCE.Group, INSURANCE.Group.unique()),
    Age=pd.Categorical(INSURANCE.Age, INSURANCE.Age.unique()),
    exposure=np.log(INSURANCE.Holders),
)
CLAIMS = "Claims ~ C(District) + Group + Age"


def quick(X, y, family="binomial", **options):
    return fl.glm(X, y, family=family, method="laplace", rng=0, **options)


@pytest.fixture
def data(rng):
    X = rng.normal(size=(200, 2))
    return X, rng.random(200) < special.expit(X[:, 0])


@pytest.mark.parametrize(
    ("name", "formula", "frame", "options"),
    [
        ("pima_train", "type ~ .", PIMA[PIMA.split == "train"].drop(columns="split"), {}),
        ("birthwt", "low ~ age + lwt + C(race) + smoke + ptl + ht + ui + ftv", BIRTHWT, {}),
        ("insurance", CLAIMS, INSURANCE, {"family": "poisson", "offset": "exposure"}),
        ("finney", "y ~ log(volume) + log(rate)", FINNEY, {}),
    ],
)
def test_against_r(simd_path, name, formula, frame, options):
    expected = pd.read_csv(DATA / "glm_mle_reference.csv").query("model == @name")
    fit = quick(formula, frame, prior=Flat(), **options)
    assert_allclose(fit.mode, expected.estimate, rtol=1e-6)
    assert_allclose(fit.sd, expected.se, rtol=1e-6)
    assert fit.model.logp(fit.mode) == pytest.approx(expected.loglik.iloc[0], abs=1e-9)
    assert fit.log_likelihood(fit.mode).sum() == pytest.approx(expected.loglik.iloc[0], abs=1e-9)


@pytest.mark.parametrize("sigma", [None, 304.854073561965])
def test_longley_to_ten_digits(simd_path, sigma):
    certified = pd.read_csv(DATA / "longley_certified.csv")[:7]
    fit = quick(LONGLEY.drop(columns="TOTEMP"), LONGLEY.TOTEMP, Gaussian(sigma), prior=Flat())
    assert_allclose(fit.mode[:7], certified.estimate, rtol=1e-10)
    if sigma:
        assert_allclose(fit.sd, certified.sd, rtol=1e-7)


def test_conjugate_evidence(data, rng):
    X, y = data[0] + 50, rng.normal(size=200)
    design = np.column_stack([np.ones(200), X])
    marginal = stats.multivariate_normal(cov=9 * design @ design.T + 0.25 * np.eye(200))
    assert quick(X, y, Gaussian(0.5), prior=Normal(3)).laplace.log_evidence == pytest.approx(
        marginal.logpdf(y), abs=1e-6
    )


@pytest.mark.parametrize(("n", "p"), [(40, 2), (12, 2), (20, 40), (3, 3)])
def test_an_inferred_sigma_against_quadrature(n, p, rng):
    """Given sigma the coefficients are normal, which leaves one dimension to integrate."""
    X = rng.normal(size=(n, p))
    y = X[:, 0] + 2 * rng.normal(size=n)
    fit = fl.glm(X, y, family="gaussian", prior=Normal(0.3), intercept=False, method="mcmc", rng=0)
    sigmas = np.linspace(0.001, 12, 3000)
    covs = 0.09 * X @ X.T + sigmas[:, None, None] ** 2 * np.eye(n)
    mass = special.softmax(
        [stats.multivariate_normal(cov=cov).logpdf(y) for cov in covs] - sigmas / np.sqrt(np.mean(y**2))
    )
    means = np.column_stack([0.09 * np.linalg.solve(covs, y) @ X, sigmas])
    assert np.all(np.abs(fit.mean - mass @ means) < 4 * fit.draws.mcse_mean)
    assert abs(fit.sd[-1] - np.sqrt(mass @ (sigmas - mass @ sigmas) ** 2)) < 4 * fit.draws.mcse_sd[-1]
    assert "Prior on sigma: exponential" in str(fit)


def test_both_ways_of_sampling_a_small_gaussian_model_agree(rng):
    X, y = rng.normal(size=(14, 2)) + np.array([1e3, 0]), rng.normal(size=14)
    model = fl.GLM(X, y, family="gaussian", weights=rng.integers(1, 5, 14) / 2, offset=rng.normal(size=14))
    target, v = smooth_target(model.stand_in(model)), rng.normal(size=4)
    _, gradient, hessian = target(v, 2)
    assert_allclose(gradient, reference.central_differences(lambda at: target(at, 0)[0], v), atol=1e-7)
    assert_allclose(hessian, reference.central_differences(lambda at: target(at, 1)[1], v), atol=1e-7)
    decoupled, direct = (fl.sample(model, draws=5000, init=init, rng=0) for init in (None, [0, 0, 0, 1]))
    assert not np.array_equal(decoupled.values, direct.values)
    assert np.all(np.abs(decoupled.mean - direct.mean) < 4 * np.hypot(decoupled.mcse_mean, direct.mcse_mean))
    assert np.all(np.abs(decoupled.sd - direct.sd) < 4 * np.hypot(decoupled.mcse_sd, direct.mcse_sd))


@pytest.mark.parametrize("level", [1, 9, 20])
def test_poisson_data_under_a_negative_binomial(level, data, rng):
    fit = fl.glm(data[0], rng.poisson(np.exp(level + data[0][:, 0] / 2)), family="negative_binomial", rng=0)
    assert fit.names[-1] == "shape"
    assert fit.interval()[-1, 0] > 2 * np.exp(level)
    assert fit.model.logp([0, 0, 0, 300]) < fit.model.logp(fit.laplace.mode)


def test_laplace_moments_of_a_dispersion_are_lognormal(data, rng):
    fit = quick(data[0][:6], rng.normal(size=6), "gaussian")
    lap = fit.laplace
    law = stats.lognorm(lap.sd[-1], scale=np.exp(lap.mode[-1]))
    assert_allclose(
        [fit.mode[-1], fit.mean[-1], fit.sd[-1], *fit.interval()[-1]],
        [law.median(), law.mean(), law.std(), *law.interval(0.95)],
    )
    assert_allclose(fit.cov[-1, :-1], lap.cov[-1, :-1] * law.mean(), atol=1e-12)
    assert_allclose(fit.cov[:-1, :-1], lap.cov[:-1, :-1], atol=1e-12)


class TestNoMode:
    def test_separation_names_the_predictor(self, data):
        frame = pd.DataFrame({"a": data[0][:, 0], "rare": np.arange(200) < 13, "y": data[1] | (np.arange(200) < 13)})
        for family in ("binomial", "probit", Robit(4)):
            with pytest.raises(fl.InferenceError, match=r"along rare(\[T.True\])?[,.]"):
                fl.glm("y ~ a + rare", frame, family=family, prior=Flat())
        fit = fl.glm("y ~ a + rare", frame, family="binomial", rng=0)
        assert fit.mean[2] > fit.mode[2] + 0.3 * fit.sd[2]  # the skew that Laplace misses

    def test_complete_separation(self):
        with pytest.raises(fl.InferenceError, match="bwt"):
            quick("low ~ age + bwt", BIRTHWT, prior=Flat())

    @pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
    def test_a_cell_with_no_events(self, family):
        frame = {"y": [0, 0, 0, 3, 1, 4, 9, 0, 5], "g": list("cccaaabbb")}
        with pytest.raises(fl.InferenceError, match=r"along g\[T.c\],"):
            fl.glm("y ~ g", frame, family=family, prior=Flat())

    @pytest.mark.parametrize("n", [200, 200_000])
    def test_collinear_columns(self, n, rng):
        z, other, y = rng.normal(size=n), rng.normal(size=n), rng.random(n) < 0.5
        with pytest.raises(fl.InferenceError, match="flat along a, b,"):
            quick(pd.DataFrame({"a": z, "other": other, "b": 0.3 * z}), y, prior=Flat())
        with pytest.raises(fl.InferenceError, match=r"flat along Intercept, x\[0\], x\[1\],"):
            quick(np.column_stack([z > 0, z <= 0]), y, prior=Flat())
        assert np.sqrt(
            [0, 1, -1] @ quick(np.column_stack([z, z]), y, prior=Normal(2)).cov @ [0, 1, -1]
        ) == pytest.approx(2 * np.sqrt(2))

    def test_more_columns_than_rows(self, rng):
        X, y = rng.normal(size=(10, 30)), np.arange(10) % 2
        with pytest.raises(fl.InferenceError, match="improper"):
            quick(X, y, prior=Flat())
        fit, unseen = fl.glm(X, y, family="binomial", prior=Normal(1), rng=0), np.append(0, np.linalg.svd(X)[2][-1])
        assert np.sqrt(unseen @ fit.cov @ unseen) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("prior", [None, Flat()])
@pytest.mark.parametrize(("a", "b"), [(3.6e12, 1.7e18), (1e-12, 0), (1, 1e8)])
def test_units_of_a_predictor_do_not_matter(a, b, prior, data):
    X, y = data
    plain, moved = quick(X, y, prior=prior), quick(a * X + b, y, prior=prior)
    assert_allclose(a * moved.mode[1:], plain.mode[1:], rtol=1e-6)
    assert_allclose(a * moved.sd[1:], plain.sd[1:], rtol=1e-6)
    sampled = fl.glm(a * X + b, y, family="binomial", prior=prior, rng=0)
    mean, low, high = fl.glm(X, y, family="binomial", prior=prior, rng=0).predict(X[:5], level=0.95)
    assert np.all(np.abs(sampled.predict(a * X[:5] + b) - mean) < 0.1 * (high - low) / 4)


def test_units_of_a_gaussian_response_do_not_matter(data, rng):
    y = data[0][:, 0] + rng.normal(size=200)
    plain, moved = quick(data[0], y, "gaussian"), quick(data[0], 1e9 * y + 1e15, "gaussian")
    assert_allclose((moved.mode - [1e15, 0, 0, 0]) / 1e9, plain.mode, rtol=1e-6)


@pytest.mark.parametrize("family", ["binomial", "probit", Robit(30)])
def test_a_mislabelled_row_far_out(family, data):
    X, y = np.append(data[0][:, 0], 800), np.append(data[1], False)
    model = fl.GLM(X, y, family=family, prior=Flat())
    assert np.isfinite([model.logp([0, 1]), *model.grad([0, 1])]).all()
    lap = fl.laplace(model)
    assert np.abs(model.grad(lap.mode) * lap.sd).max() < 1e-8


def test_counts_near_a_billion(data, rng):
    X = data[0]
    fit = fl.glm(X, rng.poisson(1e9 * np.exp(X[:, 0])), family="poisson", rng=0)
    assert np.all(np.abs(fit.mean - [np.log(1e9), 1, 0]) < 4 * fit.sd)
    assert_allclose(fit.sd, fit.laplace.sd, rtol=0.1)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "negative_binomial"])
def test_weights_are_counts_in_the_default_prior_too(family, data, rng):
    (X, y), counts = data, rng.integers(0, 4, 200)
    weighted = quick(np.where(counts[:, None], X, np.nan), y, family, weights=counts)
    repeated = quick(X.repeat(counts, axis=0), y.repeat(counts), family)
    assert_allclose(weighted.predict(X), repeated.predict(X), rtol=1e-7)
    assert weighted.laplace.log_evidence == pytest.approx(repeated.laplace.log_evidence)


def test_a_constant_column_is_the_intercept(data):
    X, y = data
    fit = quick(np.column_stack([X + 100, np.full(200, 2)]), y)
    assert fit.names == ["x[0]", "x[1]", "x[2]"]
    assert_allclose(fit.mode * [1, 1, 2], np.roll(quick(X + 100, y).mode, -1))
    assert quick(X, y, intercept=False).names == ["x[0]", "x[1]"]
    assert quick(X[:, :0], y, prior=Flat()).mode == pytest.approx([special.logit(y.mean())])


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        lambda a: a.astype(np.float32),
        lambda a: a.astype(">f8"),
        lambda a: a.astype(np.int8),
        lambda a: a.astype(bool),
        lambda a: a[::-1].repeat(2, axis=0)[::-2],
        lambda a: pd.DataFrame(a).astype("Int64"),
        pl.DataFrame,
    ],
)
def test_data_as_users_hold_them(convert, data):
    X, y = 1.0 * (data[0] > 0), 1.0 * data[1]
    assert_array_equal(quick(convert(X), convert(y)).mode, quick(X, y).mode)


def test_inputs_are_read_only_and_later_edits_change_nothing(data, tmp_path):
    np.save(tmp_path / "X.npy", data[0])
    X, y, offset = data[0].copy(), 1.0 * data[1], np.zeros(200)
    model = fl.GLM(X, y, family="poisson", offset=offset)
    X[:], y[:], offset[:] = 1, 2, 3
    assert (
        fl.laplace(model).log_evidence
        == quick(np.load(tmp_path / "X.npy", mmap_mode="r"), data[1], "poisson").laplace.log_evidence
    )


class TestFrames:
    @pytest.fixture
    def fit(self):
        return quick(CLAIMS, INSURANCE, "poisson", offset=INSURANCE.exposure)

    def test_predictions_keep_the_index_and_match_columns_by_name(self, data):
        frame = pd.DataFrame(data[0], columns=["a", "b"], index=np.arange(200)[::-1])
        fit = quick(frame, data[1])
        pd.testing.assert_series_equal(
            fit.predict(frame.assign(c="text")[["c", "b", "a"]]), pd.Series(fit.predict(data[0]), frame.index)
        )
        with pytest.raises(ValueError, match=r"lacks the columns \['b'\]"):
            fit.predict(frame[["a"]])

    def test_unequal_indexes(self, fit):
        with pytest.raises(ValueError, match="X and offset have different pandas indexes"):
            quick(CLAIMS, INSURANCE, "poisson", offset=INSURANCE.exposure[::-1])
        with pytest.raises(ValueError, match="different pandas indexes"):
            fit.predict(INSURANCE[:3], offset=INSURANCE.exposure[3:6])

    def test_an_offset_is_needed_again(self, fit):
        with pytest.raises(ValueError, match="fitted with an offset"):
            fit.predict(INSURANCE[:3])
        named = quick(CLAIMS, INSURANCE, "poisson", offset="exposure")
        assert_allclose(named.predict(INSURANCE[5:8]), fit.predict(INSURANCE, offset=0)[5:8] * INSURANCE.Holders[5:8])
        with pytest.raises(ValueError, match="offset='exposure' names no column"):
            named.predict(INSURANCE.drop(columns="exposure"))

    @pytest.mark.parametrize(("column", "level"), [("District", 9), ("Age", "old")])
    def test_an_unseen_level(self, fit, column, level):
        with pytest.raises(ValueError, match=f"{column}.* has the level {level!r}"):
            fit.predict(INSURANCE[:2].assign(**{column: level}), offset=0)

    def test_polars_gives_the_same(self, fit):
        frame = pl.DataFrame({name: INSURANCE[name].tolist() for name in INSURANCE})
        frame = frame.cast({name: pl.Enum(list(INSURANCE[name].cat.categories)) for name in ("Group", "Age")})
        other = quick(CLAIMS, frame, "poisson", offset="exposure")
        assert other.names == fit.names
        assert_allclose(other.predict(frame[7:9]), fit.predict(INSURANCE[7:9], offset="exposure"))

    def test_terms_keep_their_order_and_their_state(self):
        fit = quick("low ~ age:smoke + center(lwt)", BIRTHWT)
        assert fit.names == ["Intercept", "age:smoke", "center(lwt)"]
        assert_allclose(pickle.loads(pickle.dumps(fit)).predict(BIRTHWT[:3]), fit.predict(BIRTHWT)[:3])
        assert quick("low ~ age - 1", BIRTHWT).names == quick("low ~ age", BIRTHWT, intercept=False).names == ["age"]

    def test_a_column_keeps_its_kind_at_predict(self):
        fit = quick("low ~ race", BIRTHWT.astype({"race": "category"}))
        assert_allclose(fit.predict(BIRTHWT), fit.predict(BIRTHWT.astype({"race": "category"})))
        with pytest.raises(ValueError, match="race has the level 9"):
            fit.predict({"race": [1, 9]})

    @pytest.mark.parametrize(
        "convert",
        [
            lambda frame: frame.astype({"age": np.int8, "lwt": np.float32}),
            pd.DataFrame.convert_dtypes,
            lambda frame: frame.astype(object),
        ],
    )
    def test_formulas_compute_in_double_precision(self, convert):
        frame, formula = BIRTHWT.assign(g=BIRTHWT.race.map({1: "a", 2: "b", 3: "c"})), "low ~ I(age**2) + log(lwt) + g"
        assert_array_equal(quick(formula, convert(frame)).mode, quick(formula, frame).mode)

    def test_rows_of_weight_zero_teach_a_formula_nothing(self):
        kept, formula = BIRTHWT.race < 3, "low ~ scale(age) + C(race)"
        frame = BIRTHWT.assign(age=BIRTHWT.age.where(kept | (BIRTHWT.age > 20)))
        assert_allclose(quick(formula, frame, weights=kept).mode, quick(formula, BIRTHWT[kept]).mode)

    def test_a_named_column_is_no_predictor(self):
        frame = INSURANCE[["District", "exposure", "Claims"]]
        for X, y in [("Claims ~ .", frame), (frame.drop(columns="Claims"), frame.Claims)]:
            assert quick(X, y, "poisson", offset="exposure").names == ["Intercept", "District"]

    def test_summary_and_plot_show_names_as_text(self, data):
        fit = fl.glm(pd.DataFrame(data[0], columns=["$a_$", "b"]), data[1], family="binomial", rng=0)
        assert all(text in str(fit) for text in ["$a_$", "Binomial()", "scaled to the data", "Computed by"])
        fit.plot().figure.canvas.draw()

    @pytest.mark.parametrize(
        ("formula", "frame", "message"),
        [
            ("low ~ age", BIRTHWT.assign(age=BIRTHWT.age.where(BIRTHWT.age > 14)), "`age` contains null"),
            ("low ~ log(ptl)", BIRTHWT, r"'log\(ptl\)' of X has .* infinite"),
            ("low ~ C(race)", BIRTHWT.assign(race=BIRTHWT.race.where(BIRTHWT.age > 14)), "null"),
            ("low + ht ~ age", BIRTHWT, "one numeric column"),
            ("C(npreg) ~ age", PIMA, "two levels"),
            ("low ~ C(race, levels=[1, 2])", BIRTHWT, "outside of the nominated levels"),
            ("low ~ day", BIRTHWT.assign(day=pd.to_datetime(BIRTHWT.age, unit="D")), "not dates"),
            ("low ~ height", BIRTHWT, "height"),
            ("age + lwt", BIRTHWT, "must have the form"),
        ],
    )
    def test_bad_formulas(self, formula, frame, message):
        with pytest.raises(ValueError, match=message):
            quick(formula, frame)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"X": [[1], [np.nan], [3]]}, ValueError, r"Column 'x\[0\]' of X has 1 value.*position 1"),
        ({"X": np.ones((3, 2, 2))}, ValueError, "a row for each case"),
        ({"X": np.ones((0, 2)), "y": []}, ValueError, "X is empty"),
        ({"X": pd.DataFrame({"g": list("abc")})}, TypeError, "Column 'g'.*formula"),
        ({"X": pd.DataFrame({"g": pd.Categorical([1, 2, 3])})}, TypeError, "Column 'g'.*formula"),
        ({"X": pd.DataFrame(np.eye(3), columns=list("aab"))}, ValueError, "more than one column called 'a'"),
        ({"y": [0, 1]}, ValueError, "y has 2 entries, but X has 3"),
        ({"y": [1, 2, 1]}, ValueError, "above the number of trials"),
        ({"y": [-1, 1, 1]}, ValueError, "not a count"),
        ({"y": [0.5, 1, 1], "family": "poisson"}, ValueError, "not a count"),
        ({"y": [np.nan, 1, 1]}, ValueError, "y has 1 value that is NaN"),
        ({"y": [2, 2, 2], "family": "gaussian"}, ValueError, "y is constant"),
        ({"family": "logit"}, ValueError, "family must be one of"),
        ({"family": "poisson", "trials": 2}, ValueError, "trials is for the binomial"),
        ({"trials": [1, 1.5, 2]}, ValueError, "trials has 1 value"),
        ({"offset": [0, -np.inf, 0]}, ValueError, "offset has 1 value"),
        ({"weights": [1, -1, 1]}, ValueError, "negative"),
        ({"prior": StudentT(3, [1, 2, 3])}, ValueError, r"2 coefficients: \['Intercept', 'x\[0\]'\]"),
        ({"prior": Truncation(1)}, ValueError, "prior on a basis"),
    ],
)
def test_bad_input(changes, error, message):
    with pytest.raises(error, match=message):
        fl.glm(**{"X": [[1], [2], [4]], "y": [0, 1, 0], "family": "binomial", **changes})
