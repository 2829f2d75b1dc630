import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import interpolate, optimize, special, stats

import fastlap as fl
from benchmarks import hypers
from fastlap import Hyper
from fastlap.priors import Gamma, Normal, StudentT
from support import reference


def assert_coverage(known, runs, **options):
    """The nominal 95% gives each count its limit."""
    results = [fl.empirical_bayes(known.model, rng=seed, progress=False, **options) for seed in range(runs)]
    misses = np.nansum(1 - np.array([hypers.holds(known, eb) for eb in results], dtype=float), axis=0)
    assert np.all(misses <= stats.binom.ppf(0.999, runs, 0.05))
    for eb in results:  # within four standard errors
        assert eb.status == "interior"
        assert np.all(np.abs(eb.optimum - known.optimum) < np.ptp(eb.interval, axis=-1))
    return results


def assert_holds(eb, h, log_marginal):
    """At a level that leaves no room for chance."""
    low, high = eb.band(h, 0.9999, simultaneous=True)
    truth = np.array([log_marginal(one) for one in h]) - log_marginal(eb.optimum)
    assert np.all((low <= truth) & (truth <= high) & (high - low < 1))
    best = optimize.minimize_scalar(lambda t: -log_marginal(np.exp(t)), np.log(eb.optimum) + np.array([0, 0.1]))
    assert abs(np.exp(best.x) - eb.optimum) < np.ptp(eb.interval)


@pytest.fixture(scope="module")
def finney():
    return fl.empirical_bayes(hypers.finney().model, rng=0)


def test_finney_on_ten_seeds():
    assert all(abs(eb.optimum - 0.487) < 0.02 for eb in assert_coverage(hypers.finney(), 10))


def test_finney_without_its_outliers():
    assert_coverage(hypers.finney("removed"), 4)


def test_finney_by_millers_approximation():
    assert "Miller" in assert_coverage(hypers.finney(), 3, method="iwmde")[0].diagnostics


def test_finney_under_independent_t_priors():
    X, y, scatter = hypers.finney_data()
    model = fl.GLM(X, y, family=fl.families.Robit(Hyper(0.2, 10)), prior=StudentT(3, np.sqrt(np.diag(scatter))))
    eb = fl.empirical_bayes(model, rng=0)
    assert eb.optimum == pytest.approx(0.554, abs=np.ptp(eb.interval) + 0.002)  # the exact value's own error


@pytest.mark.parametrize(
    ("shape", "method"),
    [((60, 150), "auto"), ((60, 10, None), "auto"), ((60, 30, None), "iwmde"), ((30, 40, None), "auto")],
    ids=str,
)
def test_a_linear_models_prior_scale(shape, method):
    for eb in assert_coverage(hypers.linear(*shape), 3, method=method):
        assert np.ptp(np.log(eb.interval)) < 0.06  # the default's aim, for a curve no wider than one in log h


def test_three_hyperparameters():
    known = hypers.grouped()
    eb = assert_coverage(known, 2)[0]
    assert eb.names == ["sigma", "prior_scale[0]", "prior_scale[10]"]
    assert (eb.optimum.shape, eb.interval.shape, eb.log_marginal(known.h).shape) == ((3,), (3, 2), (15,))
    assert not eb.in_region(1.05 * known.optimum)
    assert eb.plot(along=1).get_xlabel() == "prior_scale[0]"


def test_two_hyperparameters_by_both_methods():
    X, y = hypers.linear_data(40, 6)
    model = fl.GLM(X, y, family=fl.families.Gaussian(Hyper(0.1, 10)), prior=Normal(Hyper(0.01, 10)), intercept=False)
    options = {"method": "Nelder-Mead", "options": {"xatol": 1e-9, "fatol": 1e-13}}
    best = optimize.minimize(lambda h: -hypers.linear_posterior(X, y, h[1], h[0])[0][0], [1, 1], **options)
    for method in ("rao_blackwell", "iwmde"):
        eb = fl.empirical_bayes(model, method=method, rng=0)
        assert np.all(np.abs(eb.optimum - best.x) < np.ptp(eb.interval, axis=1))


@pytest.mark.parametrize("method", ["rao_blackwell", "iwmde"])
def test_a_negative_binomials_shape(method, rng):
    y, eta = rng.negative_binomial(2, 0.4, 50), np.linspace(-2, 4, 1500)
    family = fl.families.NegativeBinomial(Hyper(0.1, 100))
    eb = fl.empirical_bayes(fl.GLM(np.ones((50, 1)), y, family=family, prior=Normal(2)), method=method, rng=0)
    assert ("Miller" in eb.diagnostics) == (method == "iwmde")
    assert_holds(
        eb,
        [0.8, 1.2, 2],
        lambda r: special.logsumexp(stats.nbinom(r, r / (r + np.exp(eta))).logpmf(y[:, None]).sum(0) - eta**2 / 8),
    )


def test_a_densitys_prior_scale(rng):
    x, basis = rng.beta(2, 3, 30), fl.bases.Cosine(2, (0, 1))
    eb = fl.empirical_bayes(fl.LogDensity(x, basis=basis, prior=Normal(Hyper(0.02, 20))), rng=0)
    assert_holds(eb, [0.1, 0.5, 3], lambda scale: reference.GridPosterior(basis, x, scale, 9, 61).log_evidence)


def lasso(v, rate, y):
    return len(v) * np.log(rate) - rate * np.abs(v).sum() - np.sum((y - v) ** 2) / 2


def test_a_users_model_with_kinks(rng):
    y = 2 * rng.laplace(size=20) + rng.normal(size=20)
    eb = fl.empirical_bayes(fl.Custom(lasso, y, args=(Hyper(0.01, 20), y)), rng=0)

    def log_marginal(rate):
        sides = np.logaddexp(special.log_ndtr(y - rate) - rate * y, special.log_ndtr(-y - rate) + rate * y)
        return np.sum(np.log(rate) + rate**2 / 2 + sides)

    assert_holds(eb, [0.1, 0.3, 0.6, 1], log_marginal)


def test_a_hyperparameter_of_either_sign():
    model = fl.Custom(lambda v, h: -((v[0] - h) ** 2 + (v[0] + 3) ** 2) / 2, [0], args=(Hyper(-10, 10, name="mu"),))
    eb = fl.empirical_bayes(model, rng=0)
    assert eb.interval[0] < -3 < eb.interval[1] < -2.99
    assert_allclose(eb.log_marginal([-10, 0, 10]), -((np.array([-10, 0, 10]) + 3) ** 2) / 4, rtol=1e-5)
    curve = eb.sensitivity(lambda v, h: [v[0], h], [-5, 0])
    assert np.all(np.abs(curve.estimate - [[-4, -5], [-1.5, 0]]) <= 4 * curve.error)
    assert curve.plot().get_xlabel() == "mu"


EFFECTS, ERRORS = np.array([28, 8, -3, 7, -1, 1, 18, 12.0]), np.array([15, 10, 16, 11, 9, 11, 10, 18.0])


def centred(v, tau):
    return -np.sum(((EFFECTS - v[1:]) / ERRORS) ** 2 + ((v[1:] - v[0]) / tau) ** 2) / 2 - 8 * np.log(tau)


def test_a_centred_hierarchy_far_down_its_neck():
    def log_marginal(tau):
        weights = 1 / (ERRORS**2 + tau**2)
        squares = weights @ (EFFECTS - np.average(EFFECTS, weights=weights)) ** 2
        return (np.log(weights).sum() - np.log(weights.sum()) - squares) / 2

    model, tau = fl.Custom(centred, np.zeros(9), args=(Hyper(1e-6, 100),)), np.geomspace(1e-6, 100, 2001)
    eb, curve = fl.empirical_bayes(model, rng=0), np.array([log_marginal(one) for one in tau])
    assert eb.status != "interior"
    low, high = eb.band(tau[::200], 0.9999, simultaneous=True)
    assert np.all((low <= curve[::200] - log_marginal(eb.optimum)) & (curve[::200] - log_marginal(eb.optimum) <= high))
    assert np.all(high - low < 1)
    below = np.mean(fl.fit(model, rng=0).sample(4000, rng=0)[:, -1] < 1e-4)
    assert below == pytest.approx(special.softmax(curve) @ (tau < 1e-4), abs=4 * 0.5 / np.sqrt(1000))


def wave(v, y, frequency):
    return -(np.sum((y - v[0] * np.sin(frequency * np.arange(len(y)))) ** 2) + v[0] ** 2) / 2


def test_the_highest_of_many_peaks(rng):
    y = np.sin(1.1 * np.arange(60)) + rng.normal(size=60)
    eb, frequencies = (
        fl.empirical_bayes(fl.Custom(wave, [0], args=(y, Hyper(0.05, 2.5))), rng=0),
        np.arange(0.05, 2.5, 1e-5),
    )
    waves = np.sin(np.outer(frequencies, np.arange(60)))
    precisions = 1 + (waves**2).sum(axis=1)
    best = frequencies[np.argmax((waves @ y) ** 2 / precisions - np.log(precisions))]
    assert eb.optimum == pytest.approx(best, abs=np.ptp(eb.interval) + 1e-5)


def uniform(v, h):
    return -np.inf if abs(v[0]) > h else -((v[0] - 3) ** 2) / 2 - np.log(h)


def test_a_hyperparameter_that_sets_the_support():
    model = fl.Custom(uniform, [0], args=(Hyper(0.5, 20),))
    assert_holds(
        fl.empirical_bayes(model, rng=0), [3, 5, 10], lambda h: np.log(np.ptp(special.ndtr([h - 3, -h - 3])) / h)
    )
    with pytest.raises(fl.InferenceError, match="biases IWMDE"):
        fl.empirical_bayes(model, method="iwmde", rng=0)


def test_the_prior_of_h_plays_no_part(finney):
    other = fl.empirical_bayes(hypers.finney(df=Hyper(0.1, 100, Gamma(50, 1))).model, rng=0, threads=1)
    assert (other.optimum, *other.interval) == (finney.optimum, *finney.interval)


@pytest.mark.parametrize(("low", "high", "edge"), [(1e-3, 0.2, 0.2), (3, 100, 3)])
def test_a_maximum_on_the_boundary(low, high, edge):
    model = fl.GLM(*hypers.linear_data(60, 10), family="gaussian", prior=Normal(Hyper(low, high)))
    eb = fl.empirical_bayes(model, rng=0)
    assert (eb.status, eb.optimum, *eb.interval) == ("boundary", edge, edge, edge)
    assert "on the boundary" in str(eb)
    assert model.at(eb.optimum).dim == model.dim - 1


def test_a_curve_that_rises_to_a_plateau():
    X, y, scatter = hypers.finney_data("removed")
    model = fl.GLM(X, y, family=fl.families.Robit(Hyper(0.2, 100)), prior=StudentT(3, scatter=scatter / 10))
    eb = fl.empirical_bayes(model, rng=0)
    assert eb.status != "interior"
    assert 5 < eb.interval[0] <= eb.interval[1] == 100


def test_a_flat_curve_and_a_ridge():
    flat = fl.Custom(lambda v, h: np.log(h) - (h * v[0]) ** 2 / 2, [0], args=(Hyper(0.01, 10),))
    ridge = fl.Custom(lambda v, a, b: -(v[0] ** 2) - (v[0] - a - b) ** 2, [0], args=(Hyper(-3, 3), Hyper(-3, 3)))
    for model, ends in [(flat, [0.01, 10]), (ridge, [[-3, 3]] * 2)]:
        eb = fl.empirical_bayes(model, rng=0)
        assert (eb.status, eb.interval.tolist()) == ("flat", ends)
        assert "is flat" in str(eb)


def test_the_plot_shows_that_laplace_peaks_too_high(finney):
    estimate, laplace, _ = finney.plot().lines
    assert_allclose(estimate.get_ydata(), finney.log_marginal(estimate.get_xdata()), atol=1e-9)
    assert laplace.get_xdata()[laplace.get_ydata().argmax()] == pytest.approx(0.628, rel=0.04)  # the plot's own step


def test_sensitivity_takes_either_kind_of_function_and_results_pickle(finney):
    copy = pickle.loads(pickle.dumps(finney))
    by_row, at_once = finney.sensitivity(lambda v, d: v * d), copy.sensitivity(lambda v, d: v * d, vectorized=True)
    assert by_row.estimate.shape == (len(by_row.h), 3)
    assert_allclose([by_row.low, by_row.high], [at_once.low, at_once.high])
    curve = finney.sensitivity(lambda v, _: v, 0.48693)
    assert np.all(np.abs(curve.estimate - [-31.168, 48.681, 41.625]) < 4 * curve.error)


def test_a_band_is_infinite_where_no_draws_bear():
    rng = np.random.default_rng(0)
    family = fl.families.NegativeBinomial(Hyper(0.1, 100))
    model = fl.GLM(np.ones((100, 1)), rng.negative_binomial(1, 0.2, 100), family=family)
    eb = fl.empirical_bayes(model, method="iwmde", draws=1000, rng=0)
    low, high = eb.band([eb.optimum * 1.05, 100])
    assert (np.isfinite(low).tolist(), high[1]) == ([True, False], np.inf)
    assert np.isfinite(eb.sensitivity(lambda v, _: v[0], [eb.optimum, 100]).error).tolist() == [True, False]


def test_bad_input(finney):
    model = finney.model
    for call, error, message in [
        (lambda: fl.empirical_bayes(model.at(1)), ValueError, "no hyperparameter"),
        (lambda: fl.empirical_bayes(model, method="laplace"), ValueError, "method must be one of"),
        (lambda: fl.empirical_bayes(model, draws=10**12), ValueError, "draws must be"),
        (lambda: finney.log_marginal([1, 500]), ValueError, "outside Hyper"),
        (lambda: finney.band(1, 95), ValueError, "level must be"),
        (lambda: finney.sensitivity(3), TypeError, "g must be a function"),
        (lambda: finney.sensitivity(lambda v, h: np.nan), ValueError, "not finite"),
        (lambda: finney.sensitivity(lambda v, h: v[0], vectorized=True), ValueError, "a row for each"),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_the_likelihood_interval_against_quadrature(finney):
    known, fall = hypers.finney(), stats.chi2.ppf(0.95, 1) / 2
    exact = interpolate.CubicSpline(np.log(known.h), known.log_marginal(known.optimum))
    ends = finney.likelihood_interval
    assert np.all(np.abs(exact(np.log(ends)) + fall) < np.ptp(finney.band(ends), axis=0))
    assert ends[0] < finney.interval[0] < finney.interval[1] < ends[1]


def test_each_interval_is_labelled_as_what_it_is(finney):
    for text in (str(finney), finney._repr_html_()):
        assert text.index("likelihood interval") < text.index("Monte Carlo interval")
        assert text.index("{:.4g} to {:.4g}".format(*finney.likelihood_interval)) < text.index(
            "{:.4g} to {:.4g}".format(*finney.interval)
        )
        assert "2.5%" not in text
    first, second, _ = (label.get_text() for label in finney.plot().get_legend().get_texts())
    assert "likelihood interval" in first
    assert "Monte Carlo band" in second


def test_likelihood_intervals_are_profiles_and_stop_at_the_range():
    def logp(v, a, b):
        return -(v[0] ** 2) - 50 * (v[0] - a - b) ** 2 - (a - b) ** 2 / 20

    eb = fl.empirical_bayes(fl.Custom(logp, [0], args=(Hyper(-9, 9), Hyper(-9, 9))), rng=0)
    reach = stats.norm.ppf(0.975) * np.sqrt((10 + 0.51) / 4)  # a + b and a - b have the variances 0.51 and 10
    assert_allclose(eb.likelihood_interval, [[-reach, reach]] * 2, rtol=0.01)
    assert "cuts short" not in str(eb)

    eb = fl.empirical_bayes(fl.Custom(logp, [0], args=(Hyper(-0.5, 9, name="a"), 0.0)), rng=0)
    assert_allclose(eb.likelihood_interval, [-0.5, stats.norm.ppf(0.975) / np.sqrt(1 / 0.51 + 0.1)], rtol=0.01)
    assert "cuts short the likelihood interval of a" in str(eb)
