"""Ordinal, zero-inflated and Student t regressions, on data as users hold them."""

import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats

import fastlap as fl
from fastlap.families import StudentT, ZeroInflatedNegativeBinomial, ZeroInflatedPoisson
from support.laws import ORDINAL_NOISES, SEVERAL_PARAMETERS, TRUE_PARAMETERS, ordinal_probabilities, responses
from support.regressions import saved_and_loaded

each_family = pytest.mark.parametrize("name", SEVERAL_PARAMETERS)
GRADES = ["poor", "fair", "good", "fine", "best"]


def simulate(name, rng, n=400, slopes=(0.6, -0.4)):
    X = rng.normal(size=(n, 2))
    return X, responses(name, X @ slopes + (name != "ordinal"), rng)


def quick(*arguments, **options):
    return fl.glm(*arguments, method="laplace", rng=0, **options)


def assert_same(fit, other, sds=1e-5):
    assert_allclose((fit.mean - other.mean) / other.sd, 0, atol=sds)
    assert_allclose(fit.sd, other.sd, rtol=sds)


@each_family
def test_the_default_fit_keeps_the_promise(name, rng):
    X, y = simulate(name, rng, 150)
    fit = fl.glm(X, y, family=name, rng=0)
    exact = fl.sample(fit.model, draws=5000, rng=1).pooled
    sds, ends = exact.std(axis=0), np.quantile(exact, [0.025, 0.975], axis=0).T
    assert_allclose((fit.mean - exact.mean(axis=0)) / sds, 0, atol=0.1)
    assert_allclose((fit.interval() - ends)[:3] / sds[:3, None], 0, atol=0.2)


@each_family
def test_counts_are_copies_and_an_offset_is_a_known_slope(name, rng):
    X, y = simulate(name, rng)
    counts = rng.integers(0, 4, len(y))
    copies = np.repeat(np.arange(len(y)), counts)
    assert_same(quick(X, y, family=name, weights=counts), quick(X[copies], y[copies], family=name), sds=1e-3)
    plain, shifted = quick(X, y, family=name), quick(X, y, family=name, offset=X[:, 1] / 4)
    slope = np.array(plain.names) == "x[1]"
    assert_allclose((shifted.mean + slope / 4 - plain.mean) / plain.sd, 0, atol=0.03)


@each_family
def test_every_form_of_x_gives_the_same_fit(name, rng):
    X, y = simulate(name, rng)
    order = np.argsort(y)  # so that some blocks lack a category, or have only zeros
    X, y = X[order], y[order]
    dense = quick(X, y, family=name)
    assert_same(quick(sparse.csr_array(X), y, family=name), dense)
    assert_same(quick("y ~ a + b", {"y": y, "a": X[:, 0], "b": X[:, 1]}, family=name), dense)
    assert_same(quick(da.from_array(X, chunks=(100, 2)), da.from_array(y, chunks=100), family=name), dense)
    assert_allclose(dense.predict(sparse.csr_array(X[:3])), dense.predict(X[:3]))


@each_family
def test_units_and_origins_do_not_matter(name, rng):
    X, y = simulate(name, rng)
    moved = X * [3, 1e-9] + [2020, 0]
    plain, other = quick(X, y, family=name), quick(moved, y, family=name)
    slopes = [plain.names.index(column) for column in ("x[0]", "x[1]")]
    assert_allclose(other.mean[slopes] * [3, 1e-9], plain.mean[slopes], rtol=1e-6)
    assert_allclose(other.predict(moved[:5]), plain.predict(X[:5]), rtol=0.02, atol=0.005)
    assert other.log_likelihood(other.mean).sum() == pytest.approx(plain.log_likelihood(plain.mean).sum())


@each_family
def test_the_default_prior_yields_to_a_huge_effect(name, rng):
    slopes = {"ordinal": (12, -8), "student_t": (1e6, 1)}.get(name, (2.5, -1))
    X, y = simulate(name, rng, 2000, slopes)
    fit, flat = quick(X, y, family=name), quick(X, y, family=name, prior=fl.priors.Flat())
    assert_same(fit, flat, sds=0.35)
    truth = [1] * (name != "ordinal") + [*slopes, *TRUE_PARAMETERS[name]]
    assert_allclose((fit.mean - truth) / fit.sd, 0, atol=4)


@each_family
def test_sampling_weights_give_the_spread_of_the_estimates(name, rng):
    """Rows of a large y are sampled four times as often, so an unweighted fit would be far off."""
    fits = []
    for _ in range(150):
        X, y = simulate(name, rng, 2000)
        chances = np.where(y > 2, 0.8, 0.2)
        kept = rng.random(len(y)) < chances
        fits.append(quick(X[kept], y[kept], family=name, weights=1 / chances[kept], weight_kind="sampling").laplace)
    modes, sds = np.array([fit.mode for fit in fits]), np.mean([fit.sd for fit in fits], axis=0)
    assert_allclose(sds, modes.std(axis=0), rtol=4 / np.sqrt(2 * len(fits)))
    truth = [0.6, -0.4, -1] if name == "ordinal" else [1, 0.6, -0.4]
    assert_allclose((modes.mean(axis=0)[:3] - truth) / sds[:3], 0, atol=4 / np.sqrt(len(fits)))


@each_family
def test_it_is_saved_pickled_and_exported(name, rng, tmp_path):
    X, y = simulate(name, rng, 100)
    fit = fl.glm(X, y, family=name, rng=0)
    for other in saved_and_loaded(fit, tmp_path), pickle.loads(pickle.dumps(fit)):
        assert other.names == fit.names
        # A skew correction has a term in single precision.
        assert_allclose(other.predict(X[:5], level=0.9), fit.predict(X[:5], level=0.9), rtol=1e-6)
        assert_allclose(other.sample_predictive(X[:5], 9, rng=1), fit.sample_predictive(X[:5], 9, rng=1), rtol=1e-6)
    exported = fit.to_arviz(log_likelihood=True)
    assert exported.log_likelihood["y"].shape[-1] == 100
    assert {column.partition("[")[0] for column in fit.names} == set(exported.posterior.data_vars)


@pytest.mark.parametrize("name", SEVERAL_PARAMETERS[2:])
def test_zero_inflated_predictions_allow_for_the_zeros(name, rng):
    X, y = simulate(name, rng)
    fit = fl.glm(X, y, family=name, method="mcmc", rng=0)
    draws = fit.draws.pooled
    expected = np.mean((1 - draws[:, 3:4]) * np.exp(draws[:, :1] + draws[:, 1:3] @ X[:4].T), axis=0)
    assert_allclose(fit.predict(X[:4]), expected)
    simulated = fit.sample_predictive(X[:4], 20_000, rng=0)
    assert np.all(np.abs(simulated.mean(axis=0) - expected) < 4 * simulated.std(axis=0) / np.sqrt(20_000))


@pytest.mark.parametrize("name", ["zero_inflated_poisson", "zero_inflated_negative_binomial"])
def test_two_counts_among_many_zeros_give_no_steep_plane(name, rng):
    """Maximum likelihood passes one through them, with slopes of up to hundreds."""
    for _ in range(20):
        X, y = rng.normal(size=(40, 2)), np.append([3, 8], np.zeros(38))
        assert np.abs(quick(X, y, family=name).mean[1:3]).max() < 10


def test_extra_zeros_do_not_limit_the_shape(rng):
    y = rng.poisson(rng.gamma(500, 2, 20_000)) * (rng.random(20_000) > 0.995)
    inflated = fl.glm(np.ones(len(y)), y, family="zero_inflated_negative_binomial", rng=0)
    plain = fl.glm(np.ones(np.count_nonzero(y)), y[y > 0], family="negative_binomial", rng=0)
    assert_allclose((inflated.mean[[0, 2]] - plain.mean) / plain.sd, 0, atol=0.2)


def test_a_hyper_dispersion_comes_after_the_other_parameter(rng):
    X, y = simulate("student_t", rng)
    fit, inferred = (fl.glm(X, y, family=one, rng=0) for one in (StudentT(sigma=fl.Hyper(0.1, 10)), "student_t"))
    assert fit.names == inferred.names
    assert_same(fit, inferred, sds=0.3)
    assert_allclose(fit.log_likelihood(fit.mean), inferred.log_likelihood(fit.mean))


class TestStudentT:
    @pytest.mark.parametrize("prior", [None, fl.priors.Normal(10)], ids=["default", "given"])
    @pytest.mark.parametrize("wild", [1e3, 1e30])
    def test_gross_outliers_move_nothing(self, wild, prior, rng):
        x = rng.normal(size=300)
        y = 1 + 2 * x + rng.normal(size=300) / 10
        y[:15] = wild * rng.random(15)
        fit = fl.glm(x, y, family="student_t", prior=prior, rng=0)
        assert_allclose(fit.mean[:2], [1, 2], atol=0.04)
        assert fit.model.parts.null_fit.dispersion_mean < 3

    def test_the_units_of_y_do_not_matter(self, rng):
        X, y = simulate("student_t", rng)
        plain, scaled = quick(X, y, family="student_t"), quick(X, 1e-20 * (y + 1e6), family="student_t")
        assert_allclose(scaled.mean * [1e20, 1e20, 1e20, 1, 1e20] - [1e6, 0, 0, 0, 0], plain.mean, rtol=1e-5)

    @pytest.mark.parametrize("prior", [None, fl.priors.Normal(5), fl.priors.Normal(fl.Hyper(0.1, 10))], ids=str)
    @pytest.mark.parametrize(("columns", "count", "far"), [(1, 30, 20), (30, 30, 20), (4, 3, 9_999_999)])
    def test_rows_far_out_in_x_do_not_hide_the_main_mode(self, columns, count, far, prior, rng):
        """They hold a mode with a slope of about zero, which is a hundred nats lower."""
        X = rng.normal(size=(300, columns))
        y = 2 * X[:, 0] + rng.normal(size=300) / 4
        X[:count, 0] += far
        model = fl.GLM(X, y, family="student_t", prior=prior)
        assert fl.laplace(model.at(3) if model.hypers else model).mode[1] == pytest.approx(2, abs=0.1)

    def test_two_modes_get_their_shares(self):
        """Seven far rows hold one slope, and the rest another."""
        x = np.append(stats.norm.ppf((np.arange(24) + 0.5) / 24), np.full(7, 30.0))
        y = np.append(2 * x[:24], np.zeros(7))
        slopes = np.linspace(-1, 4, 50_001)
        log_densities = stats.t.logpdf(y - slopes[:, None] * x, 1, scale=0.29).sum(axis=1)
        share = special.softmax(log_densities)[slopes > 1].sum()
        assert 0.1 < share < 0.9
        fit = fl.glm(x, y, family=StudentT(1, 0.29), prior=fl.priors.Flat(), intercept=False, rng=0)
        assert np.mean(fit.sample(4000, rng=0) > 1) == pytest.approx(share, abs=0.05)

    @pytest.mark.parametrize("lazy", [False, True])
    def test_responses_that_are_mostly_tied_within_groups_need_a_sigma(self, lazy, rng):
        groups = np.arange(600) % 3
        X, y = np.eye(3)[groups][:, 1:], 3 * groups + rng.choice([-1, 0, 1], 600, p=[0.15, 0.7, 0.15])
        share = np.mean(y == 3 * groups)
        with pytest.raises(ValueError, match=rf"fit y exactly in {share:.0%} of the rows.*StudentT\(sigma="):
            fl.GLM(da.from_array(X, (250, 2)) if lazy else X, y, family="student_t")
        assert_allclose(quick(X, y, family=StudentT(df=8)).mean[:3], [0, 3, 6], atol=0.2)

    def test_mostly_tied_responses_need_a_sigma(self):
        x, y = np.arange(10), [3, 3, 3, 1, 3, 3, 5, 3, 9, 3]
        with pytest.raises(ValueError, match=r"y is 3 in 70% of the rows.*StudentT\(sigma="):
            fl.glm(x, y, family="student_t")
        assert fl.glm(x, y, family=StudentT(4, 1), rng=0).names == ["Intercept", "x[0]"]


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: StudentT(df=0), ValueError, "df must be"),
        (lambda: StudentT(df=fl.Hyper(1, 9)), TypeError, "Leave it out"),
        (lambda: ZeroInflatedPoisson(1), ValueError, "zero_probability must be between 0 and 1"),
        (lambda: ZeroInflatedNegativeBinomial(shape=-1), ValueError, "shape"),
        (lambda: fl.GLM([1, 2], [0, 0.5], family="zero_inflated_poisson"), ValueError, "y"),
        (lambda: fl.GLM([1, 2], [4, 4], family="ordinal"), ValueError, "y is 4 in every row"),
        (lambda: fl.GLM([1, 2], ["b", "a"], family="ordinal"), ValueError, r"needs an order.*ordered=True"),
        (lambda: fl.GLM([1, 2], [0, np.nan], family="ordinal"), ValueError, "NaN"),
        (lambda: fl.GLM(np.arange(300), np.arange(300), family="ordinal"), ValueError, "300 distinct values"),
        (lambda: fl.GLM([[1, 1], [1, 2]], [0, 1], family="ordinal"), ValueError, r"'x\[0\]' of X is 1 in every row"),
    ],
)
def test_bad_input(build, error, message):
    with pytest.raises(error, match=message):
        build()


class TestOrdinal:
    def test_only_the_order_of_the_categories_matters(self, rng):
        X, y = simulate("ordinal", rng)
        plain = quick(X, y, family="ordinal")
        assert plain.names == ["x[0]", "x[1]", "cut[0]", "cut[1]", "cut[2]", "cut[3]"]
        with_empty = pd.Categorical(np.array(GRADES)[y], ["none", *GRADES[:2], "rare", *GRADES[2:]], ordered=True)
        for coded in y**3 - 7, y / 2, with_empty, pd.Categorical(9 - y, [9, 8, 7, 6, 5], ordered=True):
            assert_same(quick(X, coded, family="ordinal"), plain)

    @pytest.mark.parametrize("link", ["probit", "cloglog"])
    def test_another_link_predicts_and_is_saved(self, link, rng, tmp_path):
        X, y = simulate("ordinal", rng)
        fit = fl.glm(X, y, family="ordinal", link=link, method="mcmc", rng=0)
        draws, loaded = fit.draws.pooled, saved_and_loaded(fit, tmp_path)
        table = ordinal_probabilities(X[:3] @ draws[:, :2].T, draws[:, 2:], ORDINAL_NOISES[link])
        assert_allclose([fit.predict(X[:3]), loaded.predict(X[:3])], [table.mean(axis=1)] * 2)
        assert f"Ordinal(link={link!r})" in str(loaded)

    def test_many_small_categories_do_not_stretch_the_scale(self):
        """Without predictors, maximum likelihood puts the cuts at the logits of the shares. Flat gaps add a third."""
        fit = fl.glm("y ~ 1", data={"y": np.arange(30) // 2}, family="ordinal", rng=0)
        assert_allclose((fit.mean - special.logit(np.arange(1, 15) / 15)) / fit.sd, 0, atol=0.2)

    def test_an_ordered_column_on_dask(self, rng):
        X, y = simulate("ordinal", rng)
        frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": pd.Categorical.from_codes(y, GRADES, ordered=True)})
        lazy = dd.from_pandas(frame, npartitions=3)
        fit = quick(lazy[["a", "b"]], lazy["y"], family="ordinal")
        assert fit.model.family.categories == GRADES
        assert_same(fit, quick(X, y, family="ordinal"))

    def test_predictions_are_labelled_probabilities(self, rng):
        X, y = simulate("ordinal", rng)
        frame = pd.DataFrame({"a": X[:, 0], "g": np.array(list("uvw"))[np.digitize(X[:, 1], [-0.5, 0.5])]})
        frame["y"] = pd.Categorical.from_codes(y, GRADES, ordered=True)
        fit = fl.glm("y ~ 0 + a + g", data=frame, family="ordinal", method="mcmc", rng=0)
        assert fit.names[:4] == ["a", "g[T.v]", "g[T.w]", "cut[0]"]
        new, draws = frame[7:12], fit.draws.pooled
        eta = np.column_stack([new["a"], new["g"] == "v", new["g"] == "w"]) @ draws[:, :3].T
        table = ordinal_probabilities(eta, draws[:, 3:])
        mean, low, high = fit.predict(new, level=0.9)
        assert (list(mean.index), list(mean.columns)) == ([7, 8, 9, 10, 11], GRADES)
        assert_allclose(mean, table.mean(axis=1))
        assert_allclose([low, high], np.quantile(table, [0.05, 0.95], axis=1), rtol=1e-5)
        shares = np.mean(fit.sample_predictive(new, 10_000, rng=0)[..., None] == np.arange(5), axis=0)
        assert_allclose(shares, mean, atol=4 * 0.5 / 100)
        assert_allclose(fit.log_likelihood()[:, 7:12].T, np.log(table[np.arange(5), :, y[7:12]]))

    def test_cuts_alone_give_the_shares(self):
        fit = fl.glm("y ~ 1", data={"y": [1, 2, 5]}, weights=[200, 500, 300], family="ordinal", rng=0)
        assert fit.names == ["cut[0]", "cut[1]"]
        assert_allclose(fit.predict({"y": [0]}), [[0.2, 0.5, 0.3]], atol=0.003)
        assert set(np.unique(fit.sample_predictive({"y": [0]}, rng=0))) == {1, 2, 5}

    def test_two_categories_are_a_logistic_regression(self, rng):
        X, y = simulate("ordinal", rng)
        ordinal, binomial = (quick(X, y > 1, family=name, prior=fl.priors.Flat()) for name in ("ordinal", "binomial"))
        assert_allclose(ordinal.mean, binomial.mean[[1, 2, 0]] * [1, 1, -1], rtol=1e-4)

    @pytest.mark.parametrize(
        "prior",
        [
            fl.priors.Normal([1, 0.05]),
            fl.priors.StudentT(3, [1, 0.05]),
            fl.priors.Normal(fl.Hyper(0.01, 10)),
            {"x[1]": fl.priors.Normal(0.05)},
        ],
        ids=["normal", "t", "hyper", "by name"],
    )
    def test_a_given_prior_is_on_the_slopes_alone(self, prior, rng):
        X, y = simulate("ordinal", rng, 200)
        plain, years = (fl.glm(rows, y, family="ordinal", prior=prior, rng=0) for rows in (X, X + 2020))
        assert_allclose((years.mean - plain.mean)[:2] / plain.sd[:2], 0, atol=0.15)
        assert_allclose(years.predict(X[:3] + 2020), plain.predict(X[:3]), atol=0.01)

    def test_separated_and_rare_categories_have_a_posterior(self, rng):
        x = np.sort(rng.normal(size=40))
        fit = fl.glm(x, np.digitize(np.arange(40), [1, 20, 21, 39]), family="ordinal", rng=0)
        assert fit.interval()[0, 0] > 2
        assert np.all(np.diff(fit.sample(500, rng=0)[:, 1:]) > 0)
        assert_array_equal(fit.predict([-1.0, 1.0]).argmax(axis=1), [1, 3])
