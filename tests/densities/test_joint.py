import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import fastlap as fl
from fastlap.bases import BSpline, Cosine, Dictionary, Legendre, Tensor
from fastlap.densities import estimate
from support.data import DATA
from support.densities import quick

FAITHFUL, QUAKES = pd.read_csv(DATA / "faithful.csv"), pd.read_csv(DATA / "quakes.csv")


@pytest.fixture(scope="module")
def faithful():
    return fl.density(FAITHFUL, rng=0)


def on_grid(fit, xs, ys):
    return fit.pdf(np.stack(np.meshgrid(xs, ys, indexing="ij"), axis=-1))


def test_is_a_distribution_with_its_marginals(faithful, rng):
    xs, ys = np.linspace(0, 7, 400), np.linspace(10, 130, 400)
    pdf, draws = on_grid(faithful, xs, ys), faithful.rvs(5000, rng)
    assert integrate.simpson(integrate.simpson(pdf, x=ys), x=xs) == pytest.approx(1, abs=2e-4)
    assert_allclose(faithful.marginal("eruptions").pdf(xs), integrate.simpson(pdf, x=ys), atol=2e-4)
    assert_allclose(faithful.marginal(-1).pdf(ys), integrate.simpson(pdf, x=xs, axis=0), atol=2e-5)
    assert all(stats.kstest(draws[:, j], faithful.marginal(j).cdf).pvalue > 1e-4 for j in (0, 1))


@pytest.mark.parametrize(
    "data", [FAITHFUL, QUAKES[["long", "lat"]], QUAKES[["long", "lat", "depth"]]], ids=["faithful", "map", "volume"]
)
def test_beats_a_kernel_estimate_on_held_out_rows(data):
    train, test = data[::2], data[1::2]
    assert quick(train).logpdf(test).mean() > stats.gaussian_kde(train.T).logpdf(test.T).mean()


@pytest.mark.parametrize("cov", [[[1, 99.99], [99.99, 1e4]], [[1, 0.99, 0], [0.99, 1, 0.1], [0, 0.1, 1]]], ids=len)
def test_strongly_correlated_normals(cov, rng):
    law, n = stats.multivariate_normal(np.full(len(cov), 1e4), cov), 3000
    fit, fresh = fl.density(law.rvs(n, rng), rng=0), law.rvs(5000, rng)
    assert np.mean(law.logpdf(fresh) - fit.logpdf(fresh)) < 2 * fit.laplace.effective_dimension / n  # 4 times its mean
    x = stats.norm(1e4, 1).ppf(np.linspace(0.02, 0.98, 9))
    assert np.abs(fit.marginal(0).cdf(x) - stats.norm(1e4, 1).cdf(x)).max() < stats.kstwobign.ppf(0.999) / np.sqrt(n)
    rho, found = cov[0][1] / np.sqrt(cov[1][1]), fit.moments()["correlation"]
    assert found.value[0, 1] == pytest.approx(rho, abs=4 * (1 - rho**2) / np.sqrt(n))
    assert (found.high - found.low)[0, 1] == pytest.approx(3.92 * (1 - rho**2) / np.sqrt(n), rel=0.25)


def test_a_period_and_a_bound(rng):
    angles, speeds = stats.vonmises(2), stats.expon()
    x = np.column_stack([angles.rvs(2000, random_state=rng) % (2 * np.pi), speeds.rvs(2000, random_state=rng)])
    fit = fl.density(x, period=(2 * np.pi, None), bounds=[None, (0, None)], rng=0)
    low, high = fit.band(x[:200], 0.999, simultaneous=True)
    truth = angles.pdf(x[:200, 0]) * speeds.pdf(x[:200, 1])
    assert np.all((low < truth) & (truth < high))
    assert fit.pdf([-1e-9, 1]) == pytest.approx(fit.pdf([0, 1]))
    assert_array_equal(fit.pdf([[1, -0.1], [np.nan, 1], [1, np.inf]]), [0, np.nan, 0])
    assert fit.marginal(0).pdf(-1e-9) == pytest.approx(fit.marginal(0).pdf(0))


def test_rounded_columns_leave_no_comb(rng):
    fit = quick(np.round(rng.multivariate_normal([0, 0], [[4, 2], [2, 4]], 100_000)), rng=0)
    assert fit.modes(prominence=1e-4).count.value == 1


def test_modes_and_bands_of_marginals(faithful):
    found, waiting = faithful.modes(), faithful.marginal("waiting")
    assert found.count.value == 2
    assert np.all(np.abs(found.places.value - [[1.95, 54], [4.4, 81]]) < [0.15, 2])
    mean = waiting.moments()["mean"]
    assert mean.high - mean.low == pytest.approx(3.92 * stats.sem(FAITHFUL.waiting), rel=0.15)
    assert_allclose(mean, [part[1] for part in faithful.moments()["mean"]], rtol=1e-3)


@pytest.mark.parametrize(("thickness", "outlier"), [(0.3, [100, 0]), (0.05, [30, -30]), (0.3, [1e6, 1e6])])
def test_an_outlier_leaves_the_marginals_right(thickness, outlier, rng):
    fit = quick(np.vstack([rng.normal(size=(500, 2)) @ [[1, 1], [0, thickness]], outlier]))
    draws = fit.rvs(5000, rng)
    assert all(stats.kstest(draws[:, j], fit.marginal(j).cdf).pvalue > 1e-4 for j in (0, 1))


def test_boxes_and_steps(faithful):
    assert_allclose(faithful.probability([3, -np.inf]), faithful.marginal(0).probability(3), atol=1e-3)
    xs, ys = np.linspace(4, 4.2, 21), np.linspace(78, 80, 21)
    exact = integrate.simpson(integrate.simpson(on_grid(faithful, xs, ys), x=ys), x=xs)
    assert faithful.probability([4, 78], [4.2, 80]).value == pytest.approx(exact, abs=3e-4)


def test_joint_moments_respect_periods_and_heavy_tails(rng):
    x = np.column_stack([rng.vonmises(0.1, 4, 600) % (2 * np.pi), rng.standard_cauchy(600)])
    found = quick(x, period=(2 * np.pi, None)).moments()
    assert found["mean"].value[0] == pytest.approx(stats.circmean(x[:, 0]), abs=0.54 / np.sqrt(600))
    assert np.isnan(found["sd"].value).tolist() == [False, True]


@pytest.mark.parametrize("law", [stats.gamma(0.4), stats.lognorm(2)], ids=["pole", "skewed"])
def test_contours_hold_their_probabilities(law, rng):
    fit = quick(law.rvs((600, 2), random_state=rng), bounds=(0, None))
    draws, levels = fit.pdf(fit.rvs(10_000, rng)), fit.plot().collections[-1].levels
    assert_allclose([np.mean(draws > level) for level in levels], [0.95, 0.75, 0.5, 0.25], atol=0.025)


def test_units_order_and_weights_do_not_matter(rng):
    x, counts = FAITHFUL.to_numpy(), rng.integers(1, 3, len(FAITHFUL))
    scales, shifts = np.array([1e-9, -1e9]), np.array([1e-3, 0])
    assert_allclose(quick(x * scales + shifts).pdf(x * scales + shifts), quick(x).pdf(x), rtol=1e-3)
    assert_allclose(quick(x[:, ::-1]).pdf(x[:, ::-1]), quick(x).pdf(x), rtol=1e-3)
    assert_allclose(quick(x, weights=counts).pdf(x), quick(x.repeat(counts, axis=0)).pdf(x), rtol=1e-5)


def test_frames_are_matched_by_name(faithful):
    assert_array_equal(faithful.pdf(FAITHFUL[["waiting", "eruptions"]]), faithful.pdf(FAITHFUL.to_numpy()))
    assert faithful.pdf(FAITHFUL.iloc[0, ::-1]) == faithful.pdf(FAITHFUL.to_numpy()[0])
    with pytest.raises(ValueError, match=r"lacks the columns \['waiting'\]"):
        faithful.pdf(FAITHFUL.rename(columns={"waiting": "wait"}))


def test_summary_plot_and_pickle(faithful):
    assert all(text in str(faithful) for text in ["272 observations", "eruptions", "waiting", "Computed by"])
    ax = faithful.plot(columns=("waiting", "eruptions"))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("waiting", "eruptions")
    draws = faithful.pdf(faithful.rvs(10_000, 0))
    assert_allclose([np.mean(draws > level) for level in ax.collections[-1].levels], [0.95, 0.75, 0.5, 0.25], atol=0.02)
    assert_array_equal(pickle.loads(pickle.dumps(faithful)).band(FAITHFUL[:3]), faithful.band(FAITHFUL[:3]))


@pytest.mark.parametrize("prior", [None, fl.priors.Roughness(2, 0.1, trend_scale=5)], ids=repr)
@pytest.mark.parametrize("second", [BSpline(7, (0, 1)), Legendre(5, (0, 1))], ids=repr)
def test_a_given_tensor(second, prior, rng):
    prior = fl.priors.Roughness(2, 1e-3) if prior and isinstance(second, Legendre) else prior
    law, n = stats.beta(3, 2), 3000
    fit = fl.density(law.rvs((n, 2), random_state=rng), basis=Tensor(BSpline(8, (0, 1)), second), prior=prior, rng=0)
    x = np.linspace(0.05, 0.95, 10)
    assert np.abs(fit.marginal(0).cdf(x) - law.cdf(x)).max() < stats.kstwobign.ppf(0.999) / np.sqrt(n)


def test_a_dictionary_takes_more_columns(rng):
    rates = np.array([1.0, 2, 3, 4])
    x = stats.truncexpon(rates, scale=1 / rates).rvs((2000, 4), random_state=rng)
    fit = fl.density(x, basis=Dictionary(np.negative, [(0, 1)] * 4), prior=fl.priors.Flat(), rng=0)
    assert_allclose(1 / fit.mode - 1 / np.expm1(fit.mode), x.mean(axis=0), rtol=1e-8)  # the likelihood equations


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda x: np.hstack([x, x]), {}, "4 columns.*at most 3.*fl.bases.Dictionary"),
        (lambda x: x.T, {}, r"shape \(2, 50\).*Pass x.T"),
        (lambda x: x * [1, 0], {}, r"x\[:, 1\] is constant"),
        (lambda x: x[:, [0, 0]] * [1, -3], {}, r"x\[:, 0\] and x\[:, 1\] are exactly collinear"),
        (lambda x: pd.DataFrame(x, columns=["a", "b"]).assign(b=np.nan), {}, r"x\['b'\] has 50 values that are NaN"),
        (np.copy, {"bounds": [None, (0, None)]}, r"x\[:, 1\] has .* outside the bounds"),
        (np.round, {"resolution": ["auto", "discrete"]}, r"x\[:, 1\] is discrete"),
        (np.copy, {"period": [1, 2, 3]}, "has 3 entries, but x has 2 columns"),
        (np.copy, {"basis": Cosine(3, (-9, 9))}, "is for 1 column"),
    ],
)
def test_bad_values(change, options, message, rng):
    with pytest.raises(ValueError, match=message):
        fl.density(change(rng.normal(size=(50, 2))), **options)


def test_what_needs_one_column_says_so(faithful):
    with pytest.raises(TypeError, match=r"Use marginal\(column\).cdf"):
        faithful.cdf([2, 50])
    with pytest.raises(ValueError, match=r"column must be one of \['eruptions', 'waiting'\], not 'wait'"):
        faithful.marginal("wait")


def test_a_column_that_is_not_mixed_keeps_its_bounds_in_a_pickle(rng):
    x = rng.normal(size=(300, 2)) @ [[1, 1], [0, 0.1]]
    fit = quick(np.column_stack([x, np.linspace(0, 1, 300)]), bounds=[None, None, (0, 1)])
    assert "principal axes" in str(fit)
    assert pickle.loads(pickle.dumps(fit)).pdf([0, 0, 0]) == fit.pdf([0, 0, 0]) > 0


def test_the_curve_needs_no_draws_and_later_ones_do_not_move_it(monkeypatch, rng, tmp_path):
    x, ladders = rng.gamma(4, size=(300, 2)), []
    monkeypatch.setattr(estimate, "fit", lambda *given, **options: ladders.append(1) or fl.fit(*given, **options))
    fit = fl.density(x, rng=rng)
    before = fit.pdf(x)
    assert fit.rvs(5, 0).shape == (5, 2)
    assert not ladders
    band = fit.band(x[:5])
    assert fit.method != "laplace"
    assert len(ladders) == 1
    assert_array_equal(fit.pdf(x), before)
    fit.save(tmp_path / "joint.fastlap")
    assert_array_equal(fl.load(tmp_path / "joint.fastlap").band(x[:5]), band)


def test_draws_that_wait_are_those_of_the_seed_in_any_copy(rng):
    x, generator = rng.gamma(4, size=(300, 2)), np.random.default_rng(1)
    fit = fl.density(x, rng=generator)
    copy = pickle.loads(pickle.dumps(fit))
    generator.random()
    assert_array_equal(copy.band(x[:5]), fit.band(x[:5]))
    assert_array_equal(fl.density(x, rng=np.random.default_rng(1)).mean, fit.mean)


@pytest.mark.parametrize("option", [{"method": "nuts"}, {"rng": -1}, {"threads": 0}, {"progress": "yes"}])
def test_options_of_draws_that_wait_are_checked_at_once(option, rng):
    with pytest.raises((ValueError, TypeError), match=next(iter(option))):
        fl.density(rng.normal(size=(50, 2)), **option)
