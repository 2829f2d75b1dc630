"""Densities of censored data, against Kaplan-Meier, known laws and the likelihood written out."""

import math
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastlap as fl
from fastlap.densities.data.censored import Censored, Limits
from fastlap.densities.data.product_limit import ProductLimit
from fastlap.densities.data.sketch import Sketch

WEIBULL, LOGNORMAL, NORMAL = stats.weibull_min(1.5, scale=10), stats.lognorm(1, scale=10), stats.norm()
POSITIVE = (0, None)
# An estimate may be this many standard errors off. Chance passes that once in 16,000 comparisons.
LIMIT = 4
SAVED = Path(__file__).parent / "saved" / "v1_censored.fastlap"


def censor(truth, low=-np.inf, high=np.inf):
    return np.clip(truth, low, high), 1 * (truth > high) - 1 * (truth < low)


def quick(x, censored, **options):
    return fl.density(x, censored=censored, method="laplace", rng=0, **options)


def kaplan_meier(x, censored, at):
    """The cdf and Greenwood's standard error."""
    sf = stats.ecdf(stats.CensoredData.right_censored(x, censored)).sf.evaluate(at)
    at_risk = len(x) - np.searchsorted(np.sort(x), x[censored == 0])
    terms = 1 / (at_risk * np.maximum(at_risk - 1, 1))
    return 1 - sf, sf * np.sqrt((x[censored == 0] <= at[:, None]) @ terms)


def standard_errors(estimate):
    return (estimate.high - estimate.low) / (2 * 1.96)


def assert_near(estimate, truth):
    assert np.all(np.abs(estimate.value - truth) < LIMIT * standard_errors(estimate))


@pytest.fixture(scope="module")
def staggered():
    rng = np.random.default_rng(0)
    return censor(WEIBULL.rvs(1500, random_state=rng), high=rng.uniform(0, 18, 1500))


@pytest.fixture(scope="module")
def ended():
    """Half of the rows are censored at 8."""
    x, censored = censor(WEIBULL.rvs(1000, random_state=0), high=8)
    return x, censored, fl.density(x, censored=censored, bounds=POSITIVE, rng=0)


@pytest.mark.parametrize(
    ("law", "limits"),
    [
        (WEIBULL, lambda rng, n: rng.uniform(0, 18, n)),
        (LOGNORMAL, lambda rng, n: rng.exponential(30, n)),
        (WEIBULL, lambda rng, n: WEIBULL.ppf(0.05)),
        (stats.gamma(0.4), lambda rng, n: rng.choice([0.2, 1.0], n)),
    ],
    ids=["staggered", "drop-outs", "95% at one time", "pole"],
)
def test_the_cdf_and_its_errors_are_those_of_kaplan_meier_and_the_law(law, limits, rng):
    x, censored = censor(law.rvs(4000, random_state=rng), high=limits(rng, 4000))
    fit = fl.density(x, censored=censored, bounds=POSITIVE, rng=0)
    at = np.quantile(x[censored == 0], [0.2, 0.4, 0.6, 0.8, 0.95])
    expected, errors = kaplan_meier(x, censored, at)
    estimate = fit.probability(high=at)
    assert np.all(np.abs(estimate.value - expected) < 2 * errors)  # the two share most of their error
    assert np.all(np.abs(estimate.value - law.cdf(at)) < LIMIT * errors)
    assert_allclose(standard_errors(estimate), errors, rtol=0.25)
    assert "Take care" not in str(fit)


def test_left_censoring_mirrors_right_censoring(staggered):
    x, censored = staggered
    at = np.array([2.0, 8, 15, 25])
    right, left = quick(x, censored), quick(-x, -censored)
    errors = kaplan_meier(x, censored, at[:3])[1]
    assert np.all(np.abs(right.cdf(at[:3]) - (1 - left.cdf(-at[:3]))) < errors / 10)
    assert left.quantile(0.001).low == -math.inf


def test_both_sides_may_be_censored(rng):
    x, censored = censor(rng.normal(size=20_000), rng.uniform(-1.5, 0, 20_000), rng.uniform(0, 1.5, 20_000))
    fit, at = fl.density(x, censored=censored, rng=0), np.linspace(-1.2, 1.2, 5)
    assert_near(fit.probability(high=at), NORMAL.cdf(at))
    assert fit.moments()["mean"][1:] == (-math.inf, math.inf)


def test_the_likelihood_is_that_of_each_row_at_its_own_limit(rng):
    """Grouping the limits changes the gradient by a small part of its sampling error."""
    x, censored = censor(rng.beta(2, 3, 50_000), rng.uniform(0, 0.3, 50_000), rng.uniform(0.3, 1, 50_000))
    basis = fl.bases.Cosine(4, (0, 1))
    model = quick(x, censored, basis=basis, prior=fl.priors.Flat()).model
    grid = np.linspace(0, 1, 20_001)
    on_grid, sums = basis(grid), basis(x[censored == 0]).sum(axis=0)

    def log_likelihood(v):
        heights = np.exp(on_grid @ v)
        below = np.append(0, np.cumsum(heights[1:] + heights[:-1])) / (2 * 20_000)
        cdf = np.interp(x, grid, below / below[-1])
        of_limits = np.log(cdf[censored < 0]).sum() + np.log1p(-cdf[censored > 0]).sum()
        return sums @ v - np.sum(censored == 0) * np.log(below[-1]) + of_limits

    laplace = fl.laplace(model)
    steps = np.linalg.cholesky(laplace.cov).T
    ups, downs = (np.array([log_likelihood(laplace.mode + side * step) for step in steps]) for side in (1, -1))
    assert np.abs(ups - downs).max() / 2 < 0.05  # the shift of the mode, in sds
    assert_allclose(2 * log_likelihood(laplace.mode) - ups - downs, 1, atol=0.01)
    assert model.likelihood.cells < 400


@pytest.mark.parametrize(
    ("observe", "horizon"),
    [
        (lambda t: (np.round(np.minimum(t, 12)), t > 12), 12),
        (lambda t: (np.minimum(np.round(t), 12), t > 12.5), 12.5),
        (lambda t: (np.minimum(np.round(t), 12), t > 11.5), 11.5),
    ],
    ids=["half of the last day", "all of it", "none of it"],
)
def test_whole_days_are_right_up_to_the_end_of_a_study(observe, horizon, rng):
    fit = quick(*observe(WEIBULL.rvs(200_000, random_state=rng)), bounds=POSITIVE)
    at = np.array([2.5, 7, 11, horizon])
    assert np.all(np.abs(fit.cdf(at) - WEIBULL.cdf(at)) < LIMIT * 0.5 / math.sqrt(200_000))
    assert f"no shape above {horizon:g}," in str(fit)
    assert fit.moments()["mean"].high == math.inf


def test_a_detection_limit_above_a_bound_leaves_the_mean_within_finite_limits(rng):
    x, censored = censor(LOGNORMAL.rvs(100_000, random_state=rng), low=7.3)
    fit = quick(np.where(censored, x, np.round(x)), censored, bounds=POSITIVE)
    share = LOGNORMAL.cdf(7.3)
    assert_near(fit.probability(high=7.3), share)
    mean = fit.moments()["mean"]
    assert mean.low < LOGNORMAL.mean() < mean.high
    assert share * 7.3 < mean.high - mean.low < share * 7.3 + 1
    assert fit.quantile(0.1)[1:] == (0, 7.3)


def test_no_interval_rests_on_the_shape_beyond_the_data(ended):
    x, _, fit = ended
    seen = fit.probability(high=8)
    assert fit.quantile(0.9)[1:] == (8, math.inf)
    assert math.isfinite(fit.quantile(0.3).high)
    assert_allclose(fit.probability(high=20)[1:], [seen.low, 1])
    assert_allclose(fit.probability(9, 10)[1:], [0, 1 - seen.low], atol=1e-3)
    assert_array_equal(fit.band([-1, 9]), [[0, 0], [0, np.inf]])

    moments, error = fit.moments(), x.std() / math.sqrt(len(x))
    assert moments["mean"].high == math.inf
    assert abs(moments["mean"].low - (x.mean() - 1.96 * error)) < error
    assert np.isnan([*moments["sd"], *fit.entropy(), *fit.expectation(np.sqrt)]).all()
    assert abs(fit.expectation(lambda t: np.minimum(t, 8)).value - x.mean()) < error
    assert_array_equal(np.isnan(fit.estimate(lambda f: f.pdf([5, 9])).high), [False, True])


def test_the_fitted_curve_is_one_distribution_on_both_sides_of_the_horizon(ended):
    fit = ended[2]
    edges = np.array([0, 8, 12, 200])
    middles = edges[:-1, None] + np.diff(edges)[:, None] * (np.arange(20_000) + 0.5) / 20_000
    assert_allclose(fit.pdf(middles).mean(axis=1) * np.diff(edges), np.diff(fit.cdf(edges)), rtol=1e-5)
    assert_allclose(fit.cdf(fit.ppf([0.2, 0.6, 0.99])), [0.2, 0.6, 0.99])


def test_a_density_that_still_rises_has_a_mode_beyond_the_data(rng):
    places = quick(*censor(rng.normal(size=20_000), high=-1)).modes().places
    assert_array_equal([places.value, places.high], [[-1], [np.inf]])
    assert places.low <= -1  # a draw may turn down just before the horizon


def test_light_censoring_leaves_the_mean_its_interval(rng):
    mean = quick(*censor(WEIBULL.rvs(3000, random_state=rng), high=rng.exponential(60, 3000))).moments()["mean"]
    assert_near(mean, WEIBULL.mean())
    assert_allclose(standard_errors(mean), WEIBULL.std() / math.sqrt(3000), rtol=0.25)


def test_one_row_that_is_followed_longer_does_not_place_the_others(ended):
    x, censored, _ = ended
    assert quick(np.append(x, 100), np.append(censored, 1)).quantile(0.7)[1:] == (8, math.inf)


def test_some_may_never_have_the_event(rng):
    truth = np.where(rng.random(5000) < 0.6, WEIBULL.rvs(5000, random_state=rng), np.inf)
    fit = quick(*censor(truth, high=rng.uniform(20, 60, 5000)), bounds=POSITIVE)
    at = np.array([10.0, 30, 50])
    assert np.all(np.abs(fit.cdf(at) - 0.6 * WEIBULL.cdf(at)) < LIMIT * 0.5 / math.sqrt(5000))


def test_zeros_among_right_censored_times_are_an_atom(rng):
    truth = WEIBULL.rvs(3000, random_state=rng) * (rng.random(3000) < 0.7)
    fit = quick(*censor(truth, high=rng.uniform(0, 15, 3000)))
    assert_allclose(fit.pmf(0), np.mean(truth == 0))
    assert_near(fit.probability(high=10), 0.3 + 0.7 * WEIBULL.cdf(10))
    assert fit.quantile(0.99).high == math.inf
    assert "right-censored" in str(fit)


def test_a_count_of_three_is_three_copies(staggered, rng):
    x, censored = staggered
    counts, at = rng.integers(0, 4, len(x)), [2.0, 9, 16, 30]
    weighted = quick(x, np.where(counts, censored, np.nan), weights=counts)
    copied = quick(x.repeat(counts), censored.repeat(counts))
    assert_allclose(weighted.band(at), copied.band(at), rtol=1e-4)
    assert weighted.n == copied.n


def test_sampling_weights_give_the_sandwich_variance(rng):
    truth = WEIBULL.rvs(4000, random_state=rng)
    chances = np.where(truth > 8, 0.15, 0.9)
    kept = rng.random(4000) < chances
    (x, censored), weights = censor(truth[kept], high=8), 1 / chances[kept]
    estimate = quick(x, censored, weights=weights, weight_kind="sampling").probability(high=8)
    share = np.average(censored == 0, weights=weights)
    error = np.linalg.norm(weights * ((censored == 0) - share)) / weights.sum()
    assert abs(estimate.value - share) < error / 2
    assert_allclose(standard_errors(estimate), error, rtol=0.1)


def test_units_and_origin_do_not_matter(staggered):
    x, censored = staggered
    at = np.array([2.0, 9, 16, 30])
    assert_allclose(quick(1e6 + 1e3 * x, censored).cdf(1e6 + 1e3 * at), quick(x, censored).cdf(at), rtol=1e-5)


def test_no_censored_rows_change_nothing(rng):
    x = rng.normal(size=300)
    for censored in (np.zeros(300, bool), False):
        assert_array_equal(quick(x, censored).band([0, 9]), quick(x, None).band([0, 9]))


def test_series_booleans_and_lists_are_the_same(staggered):
    pd = pytest.importorskip("pandas")
    x, censored = staggered
    expected = quick(x, censored).mode
    assert_array_equal(quick(pd.Series(x), pd.Series(censored, dtype="boolean")).mode, expected)
    assert_array_equal(quick(x.tolist(), (censored == 1).tolist()).mode, expected)
    with pytest.raises(ValueError, match="x and censored have different pandas indexes"):
        quick(pd.Series(x), pd.Series(censored)[::-1])


def test_dask_gives_the_same_fit(staggered):
    da, dd, pd = (pytest.importorskip(name) for name in ("dask.array", "dask.dataframe", "pandas"))
    x, censored = staggered
    at = np.array([2.0, 9, 15])
    expected = quick(x, censored).cdf(at)
    fit = quick(da.from_array(x, chunks=400), da.from_array(censored, chunks=700))
    assert_allclose(fit.cdf(at), expected, rtol=1e-6)
    product_limit, errors = kaplan_meier(x, censored, at)
    assert np.all(np.abs(fit.cdf(at) - product_limit) < 2 * errors)

    # Most of these partitions hold only one kind of row.
    frame = dd.from_pandas(pd.DataFrame({"x": x, "c": censored}).sort_values("c", ignore_index=True), npartitions=4)
    assert_allclose(quick(frame.x, frame.c).cdf(at), expected, rtol=1e-6)
    with pytest.raises(ValueError, match=f"not 0, 1 or -1; the first is 2.0 at position {np.sum(censored == 0)}"):
        quick(frame.x, 2 * frame.c)


def test_the_printout_counts_the_rows_in_the_words_of_a_regression(ended):
    x, censored, fit = ended
    regression = fl.glm(np.ones((len(x), 1)), x, family="weibull", censored=censored, intercept=False, method="laplace")
    (line,) = (line for line in str(fit).splitlines() if line.startswith("Censoring"))
    assert f"{censored.sum()} right-censored" in line
    assert line.replace("above x", "above y") in str(regression)
    assert fit.n == len(x)


def test_a_curve_that_misses_the_exact_values_is_reported(staggered):
    x, censored = staggered
    x = np.where((censored == 0) & (np.arange(len(x)) % 2 == 0), 3 + x / 100, x)
    assert "Take care" in str(quick(x, censored, basis=fl.bases.Cosine(2, (0, 30))))


def test_saving_and_pickling_keep_the_open_intervals(ended, tmp_path):
    fit = ended[2]
    fit.save(tmp_path / "fit.fastlap")
    assert b'"censored_smooth"' in (tmp_path / "fit.fastlap").read_bytes()
    for copy in (fl.load(tmp_path / "fit.fastlap"), pickle.loads(pickle.dumps(fit))):
        assert str(copy) == str(fit)
        assert_array_equal(copy.quantile([0.2, 0.9]), fit.quantile([0.2, 0.9]))
        assert_array_equal(copy.pdf([3, 12]), fit.pdf([3, 12]))


def test_a_file_of_the_first_format_opens():
    fit = fl.load(SAVED)
    assert_allclose(fit.pdf([-2, 0, 2]), [0.0808100071, 0.370929288, 0.0650014998], rtol=1e-6)
    assert fit.quantile(0.01)[1:] == (-math.inf, -1)
    assert fit.quantile(0.99)[1:] == (0.5, math.inf)


def test_the_product_limit_is_that_of_scipy(staggered):
    x, censored = staggered
    exact, limits = np.sort(x[censored == 0]), np.sort(x[censored == 1])
    sketch = Sketch(exact, np.ones(len(exact)), np.zeros(len(exact)))
    estimate = ProductLimit(sketch, 0, Censored(right=Limits(limits, np.ones(len(limits)))))
    assert_allclose(estimate.masses.cumsum(), kaplan_meier(x, censored, estimate.places)[0], atol=1e-12)


X = np.linspace(1, 9, 40) ** 1.5
LAST = X > 15


@pytest.mark.parametrize(
    ("x", "censored", "options", "message"),
    [
        (X, LAST + 1, {}, r"censored has 15 values that are not 0, 1 or -1; .* position 25\. .* pass 1 - event"),
        (X, np.where(LAST, np.nan, 0), {}, "censored has 15 values that are NaN"),
        (X, LAST[1:], {}, "censored has 39 entries, but x has 40"),
        (X, np.ones(40), {}, "Every row is right-censored.* pass 1 - event"),
        (X, np.where(LAST, 1, -1), {}, "censored leaves no value of x exact"),
        (np.minimum(X, 15), ~LAST, {}, "only the value 15 of x exact.* pass 1 - event"),
        (np.minimum(X, 15), ~LAST & (np.arange(40) % 2 == 0), {}, "point mass .* are 15.* pass 1 - event"),
        (np.minimum(X, 15), LAST, {"bounds": (0, 15)}, "censored on one of the bounds.* position 25.* Widen"),
        (np.column_stack([X, X**2]), LAST, {}, "censored is for one column, and x has 2. Fit each"),
        (X, LAST, {"period": 30}, "censored cannot go with period"),
        (X, LAST, {"resolution": "discrete"}, "censored cannot go with resolution='discrete'. Give the step"),
    ],
)
def test_errors_name_the_argument_and_a_remedy(x, censored, options, message):
    with pytest.raises(ValueError, match=message):
        fl.density(x, censored=censored, **options)


def test_rows_are_not_exported_as_if_they_were_exact(ended):
    with pytest.raises(ValueError, match="fitted with censored"):
        ended[2].to_arviz(ended[0])
