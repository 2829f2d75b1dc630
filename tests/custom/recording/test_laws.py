"""The distributions of scipy.stats, against SciPy and against differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from fastlap._core.tape.elementwise import ScalarRun
from fastlap.custom.recording.record import NotRecordable
from fastlap.custom.recording.rules.laws.law import LAWS, law_named
from support.entries import assert_same_entries, grid, quietly, replayed, skip_where_scipy_has_changed
from support.recording import assert_replays, recorded

inf, nan = np.inf, np.nan
POSITIVE = [0.6, 1, 2, 7.5, 0, -1.5, nan]
SMALL = [0.6, 1, 0, -1.5, nan]  # for the laws at whose larger shapes SciPy itself underflows or cancels
REAL = [0.3, 0, -0.4, 1, -1, 2.5, nan]
PROBABILITY = [0.3, 0, 1, 0.95, -0.1, 1.1, nan]
TRIALS = [9, 0, 1, 2.5, -1, nan]
# The values of each shape: first an ordinary one, and then the edges and invalid ones.
CONTINUOUS = {
    **dict.fromkeys(["norm", "halfnorm", "cauchy", "halfcauchy", "laplace", "logistic", "expon", "uniform"], ()),
    **dict.fromkeys(["rayleigh", "gumbel_r", "gumbel_l"], ()),
    **dict.fromkeys(["lognorm", "gamma", "invgamma", "chi2", "weibull_min", "pareto", "lomax", "fisk"], (POSITIVE,)),
    **dict.fromkeys(["invgauss", "exponnorm", "vonmises"], (POSITIVE,)),
    **dict.fromkeys(["skewnorm", "genextreme", "genpareto"], (REAL,)),
    **dict.fromkeys(["loguniform", "reciprocal"], ([0.05, 1, 0, -1], [3, 1, nan])),
    **dict.fromkeys(["halflogistic", "maxwell", "wald", "levy"], ()),
    **dict.fromkeys(["rice", "chi", "nakagami", "powerlaw", "fatiguelife"], (POSITIVE,)),
    **dict.fromkeys(["foldnorm", "gompertz", "invweibull"], (SMALL,)),
    **dict.fromkeys(["truncexpon", "laplace_asymmetric", "gennorm"], (POSITIVE,)),
    **dict.fromkeys(["betaprime", "f", "burr12"], (POSITIVE, [3, 0.5, 0, nan])),
    "johnsonsu": ([0.3, -2, nan], SMALL),
    "triang": (PROBABILITY,),
    "t": ([*POSITIVE, 1e9, inf],),
    "beta": (POSITIVE, POSITIVE),
    "truncnorm": ([-0.5, -inf, 1, 2, nan], [2, inf, 0]),
}
DISCRETE = {
    "bernoulli": (PROBABILITY,),
    "binom": (TRIALS, PROBABILITY),
    "poisson": (POSITIVE,),
    "nbinom": (POSITIVE, PROBABILITY),
    "skellam": (POSITIVE, [2, 0, nan]),
    "logser": (PROBABILITY,),
    "zipf": ([2.5, 1.01, 40, 1, 0.5, nan],),
    "geom": (PROBABILITY,),
    "betabinom": (TRIALS, [0.6, 30, 0, -1], [2, 0, nan]),
}
TAILS = ["cdf", "sf", "logcdf", "logsf"]


def has(name, formula):
    return hasattr(type(law_named(name)), formula)


def tails_of(name):
    return TAILS if has(name, "tail") else []


def test_every_law_has_its_cases():
    assert law_named("no such law") is None
    assert set(LAWS) == {*CONTINUOUS, *DISCRETE}


@pytest.mark.parametrize("name", CONTINUOUS)
def test_a_continuous_law_has_scipys_meaning_at_the_edges(name):
    skip_where_scipy_has_changed(name, ["t"])
    for method in ["logpdf", *tails_of(name)] + (["ppf"] if has(name, "ppf") else []):
        points = [-3, 0, 0.25, 0.5, 1, 2, 2.5, 6, nan] + ([-inf, inf] if method in TAILS else [])
        # SciPy's own logs of these tails are good to fewer digits.
        rtol = 1e-8 if name in ("vonmises", "skewnorm") and method in ("logcdf", "logsf") else 1e-11
        arguments = grid(points, *CONTINUOUS[name], [0, 0.5], [1, 2, 0, -1])
        assert_same_entries(getattr(getattr(stats, name), method), arguments, rtol=rtol, singles=1)


@pytest.mark.parametrize("name", DISCRETE)
def test_a_discrete_law_has_scipys_meaning_at_the_edges(name):
    law = getattr(stats, name)
    for points in ([-1, 0, 1, 1.5, 4, 9, 10, nan], [0, 1]):  # where all counts are possible, fewer checks are made
        arguments = grid(points, *DISCRETE[name], [0, 1] if len(points) > 2 else [0])
        invalid = np.isnan(quietly(law.logpmf, *arguments))
        for method in ["logpmf", *tails_of(name)]:
            # SciPy's logcdf gives 0 above the support even for invalid parameters.
            expected = np.where(invalid, nan, quietly(getattr(law, method), *arguments))
            constant = [1] if name == "betabinom" and method in TAILS else []
            assert_same_entries(getattr(law, method), arguments, expected=expected, constant=constant, singles=1)


def spread_out(law, shares, *parameters):
    """Data at about these quantiles. Some laws' own ppf is slow."""
    draws = law.rvs(*parameters, size=400, random_state=np.random.default_rng(0))
    return np.quantile(draws, shares, method="nearest")


def ordinary(name):
    return [values[0] for values in (CONTINUOUS | DISCRETE)[name]]


@pytest.mark.parametrize("name", CONTINUOUS)
def test_a_continuous_law_has_exact_gradients(name):
    law, start = getattr(stats, name), np.array([0.1, 1.3, *ordinary(name)])
    data = spread_out(law, np.linspace(0.15, 0.85, 11), *start[2:], *start[:2])
    methods = ["logpdf", "pdf", *tails_of(name)]

    def function(v, data, slopes):
        loc, scale, shapes = v[0], v[1], list(v[2:-1])
        by_entry = [shape + 0.02 * slopes for shape in shapes]
        terms = [np.sum(slopes * getattr(law, method)(data, *shapes, loc, scale)) for method in methods]
        terms.append(law.logpdf(data, *shapes, loc=loc, scale=scale).sum())
        terms.append(law.logpdf(data, *shapes, 0.1, scale * np.exp(0.02 * slopes * v[-1])).sum())
        terms.append(law.logpdf(data[2:8, None] + v[-1], *by_entry, loc + 0.01 * slopes, 1.3).sum())
        terms.append(sum(getattr(law, method)(data[5] + v[-1], *shapes, loc, scale) for method in methods[::2]))
        if has(name, "ppf"):
            terms.append(np.sum(law.ppf(0.2 + 0.6 * slopes + v[-1], *shapes, loc, scale)))
        return np.array(terms)

    assert_replays(function, [*start, 0.0], (data, np.linspace(0, 1, 11)), spread=0.002, step=2e-5)


@pytest.mark.parametrize("name", DISCRETE)
def test_a_discrete_law_has_exact_gradients(name):
    law, start = getattr(stats, name), ordinary(name)
    trials = start[:1] if name in ("binom", "betabinom") else []
    data = law.rvs(*start, size=45, random_state=np.random.default_rng(0))

    possible = np.minimum(data, data.max() - 1)  # where the logsf is finite

    def function(v, data, slopes):
        shapes, by_entry = [*trials, *v], [*trials, *[shape * (1 + slopes) for shape in v]]
        terms = [law.logpmf(data, *shapes).sum()]
        for method in [getattr(law, method) for method in ["logpmf", "pmf", *tails_of(name)]]:
            terms += [
                slopes @ method(possible, *shapes),
                method(possible, *by_entry).sum(),
                method(possible[0], *shapes),
            ]
        return np.array(terms)

    assert_replays(function, start[len(trials) :], (data, np.linspace(0, 1, 45)))


def operations(function, start, args=()):
    """The names of the steps on arrays that a function leaves."""
    program = recorded(function, start, args).programs[0]
    return [getattr(step, "name", type(step).__name__) for step in program.operations if type(step) is not ScalarRun]


@pytest.mark.parametrize("name", [*CONTINUOUS, *DISCRETE])
def test_a_sum_over_data_is_not_finite_where_scipys_is_not(name):
    """Such sums take their own short cuts. So one record is replayed at valid and invalid single parameters."""
    law, start = getattr(stats, name), ordinary(name)
    values = [*(CONTINUOUS | DISCRETE)[name], [0, 0.7, -3], [1, 0.3, 0, -1]][: len(start) + 2 * (name in CONTINUOUS)]
    start = [one[0] for one in values]
    data, log_density = (
        spread_out(law, np.linspace(0.02, 0.98, 37), *start),
        law.logpmf if name in DISCRETE else law.logpdf,
    )
    points = np.transpose(grid(*values))
    for varied in [np.full(len(start), True), *np.eye(len(start), dtype=bool)]:

        def function(v, varied=varied):
            return log_density(data, *[v[k] if varied[k] else start[k] for k in range(len(start))]).sum()

        program = recorded(function, start).programs[0]
        chosen = points[(points == start)[:, ~varied].all(axis=1)].copy()
        expected = quietly(log_density, data[:, None], *chosen.T).sum(axis=0)
        assert_allclose([program(point)[0] for point in chosen], expected, rtol=1e-11, atol=1e-12)


@pytest.mark.parametrize("name", ["norm", "halfnorm", "lognorm", "expon", "gamma", "invgamma", "beta", "pareto"])
def test_data_with_single_parameters_leave_only_scalar_steps(name):
    law, shapes = getattr(stats, name), ordinary(name)
    data = law.ppf(np.linspace(0.1, 0.9, 50), *shapes)
    scale = (lambda v: 1) if name == "beta" else (lambda v: v[0])
    assert operations(lambda v: law.logpdf(data, *v[1:], scale=scale(v)).sum(), [1, *shapes]) == []


def test_a_sum_of_squares_from_moments_does_not_depend_on_the_origin():
    data = 1e9 + np.random.default_rng(0).normal(size=1000)
    point = np.array([1e9 + 0.25, 1.5])
    value, gradient = recorded(lambda v: stats.norm.logpdf(data, *v).sum(), point).target()(point, 1)
    z = (data - point[0]) / point[1]
    assert_allclose(value, stats.norm.logpdf(data, *point).sum(), rtol=1e-13)
    assert_allclose(gradient, np.array([z.sum(), (z**2 - 1).sum()]) / point[1], rtol=1e-12)


X = np.linspace(-2, 2, 37)
COUNTS = np.arange(37) % 6
LINKS = {
    "expit": lambda eta: special.expit(eta),
    "1 / (1 + exp)": lambda eta: 1 / (1 + np.exp(-eta)),
    "exp / (1 + exp)": lambda eta: (lambda odds: odds / (odds + 1))(np.exp(eta)),
    "one less": lambda eta: 1 - 1 / (np.exp(eta) + 1),
    "ndtr": lambda eta: stats.norm.cdf(eta),
    "gathered": lambda eta: special.expit(eta)[::-1],
    "exp": lambda eta: np.exp(-np.exp(eta)),
    "odds of any sign": lambda eta: (eta - 9) / ((eta - 9) - 2),
    "mixed": lambda eta: np.concatenate([[0.4], special.expit(eta)[1:]]),
}


@pytest.mark.parametrize("link", LINKS.values(), ids=LINKS)
def test_a_probability_gives_the_same_result_however_it_was_made(link):
    def function(v):
        p = link(v[0] + v[1] * X)
        terms = stats.bernoulli.logpmf(COUNTS % 2, p), stats.binom.logpmf(COUNTS, 5, p), stats.geom.logpmf(2, p)
        single = stats.binom.logpmf(1, 5, p[3]) + stats.bernoulli.logpmf(0, p[4]) + stats.nbinom.logpmf(2, v[2], p[5])
        return np.array([*terms, stats.nbinom.logpmf(COUNTS, v[2], p) + single, stats.beta.logpdf(p, v[2], 3)])

    assert_replays(function, [0.2, 0.5, 2.0])


@pytest.mark.parametrize(
    ("likelihood", "functions"),
    [
        (lambda eta, v: stats.bernoulli.logpmf(COUNTS % 2, special.expit(eta)), ["LogisticSum"]),
        (lambda eta, v: stats.bernoulli.logpmf(COUNTS % 2, 1 / (1 + np.exp(-eta))), ["LogisticSum"]),
        (lambda eta, v: stats.bernoulli.logpmf(COUNTS % 2, stats.norm.cdf(eta)), ["log_ndtr"]),
        (lambda eta, v: stats.binom.logpmf(COUNTS, 5, special.expit(eta)), ["LogisticSum"]),
        (lambda eta, v: stats.poisson.logpmf(COUNTS, (X + 3) * np.exp(eta)), ["exp"]),
        (lambda eta, v: stats.nbinom.logpmf(COUNTS, v, v / (v + np.exp(eta))), ["exp", "log1p", "log_poch"]),
        (lambda eta, v: stats.gamma.logpdf(X + 3, v, scale=np.exp(eta) / v), ["exp"]),
        (lambda eta, v: stats.lognorm.logpdf(X + 3, v, scale=np.exp(eta)), []),
    ],
)
def test_a_regression_takes_no_function_that_it_can_spare(likelihood, functions):
    def function(v):
        return likelihood(v[0] * X, v[1]).sum()

    arithmetic = {"add", "subtract", "multiply", "divide", "negative", "weighted", "Dot", "RowSums", "Gather"}
    assert sorted(name for name in operations(function, [0.3, 2]) if name not in arithmetic) == functions
    assert_replays(function, [0.3, 2])


def test_a_dose_or_an_exposure_of_zero_is_no_obstacle():
    doses, events = np.array([0, 1, 2, 4, 8, 16.0]), np.array([0, 1, 0, 3, 4, 5])

    def function(v):
        eta = v[0] + v[1] * np.log(doses)
        rates = stats.poisson.logpmf(events, np.exp(eta)) + stats.poisson.logpmf(events, doses * v[1])
        return rates + stats.binom.logpmf(events, 5, special.expit(eta))

    assert_replays(function, [-1, 1])


@pytest.mark.parametrize("rows", [5, 512, 1100, 2500])
def test_a_logistic_sum_takes_any_length_and_certain_outcomes(rows, simd_path):
    x, offset = np.sin(np.arange(rows)), np.where(np.arange(rows) == 3, inf, 0)

    def function(v):
        eta = v[0] + v[1] * x
        return special.log_expit(eta + offset).sum() + 0.3 * np.logaddexp(0, 30 * eta - offset).sum()

    assert_replays(function, [0.2, 2.0], step=1e-5)


def test_data_on_an_end_of_the_support_stay_inside_it():
    """49 times its reciprocal rounds to below one."""
    data = np.array([49.0, 50, 60, 70, 80, 90])
    found = replayed(stats.pareto.logpdf, [data, 2, 0, 49], [3])[0]
    assert_allclose(found, stats.pareto.logpdf(data, 2, scale=49))
    truncated = recorded(lambda v: stats.truncnorm.logpdf(data, (49 - v[0]) / 49, inf, v[0], 49).sum(), [1.0]).target()
    assert np.isfinite([truncated(np.array([mean]), 0)[0] for mean in np.linspace(-20, 70, 91)]).all()


@pytest.mark.parametrize(
    ("name", "shapes", "points"),
    [
        ("norm", [], [-300, -30, 9, 30]),
        ("logistic", [], [-600, -40, 40, 600]),
        ("cauchy", [], [-1e12, 1e12]),
        ("laplace", [], [-600, 40]),
        ("halfnorm", [], [1e-12, 9, 30]),
        ("expon", [], [1e-18, 40, 600]),
        ("weibull_min", [3], [1e-9, 8]),
        ("gumbel_r", [], [-6, 40]),
        ("lognorm", [0.5], [1e-30, 1e5]),
        ("gamma", [3], [1e-30, 600]),
        ("t", [4], [-1e9, 1e9]),
        ("truncnorm", [30, 31], [30.001, 30.9]),
        ("invgauss", [0.5], [1e-3, 60]),
    ],
)
def test_the_far_tails_have_scipys_relative_accuracy(name, shapes, points):
    skip_where_scipy_has_changed(name, ["cauchy"])
    law, arguments = getattr(stats, name), grid(points * 3, *[[one] for one in shapes])
    expected = {method: quietly(getattr(law, method), *arguments) for method in ["logpdf", *TAILS]}
    for method, other in [("logcdf", expected["sf"]), ("logsf", expected["cdf"])]:  # SciPy may round these to zero
        expected[method] = np.where(other < 0.5, quietly(np.log1p, -other), expected[method])
    for method, values in expected.items():
        assert_same_entries(getattr(law, method), arguments, expected=values, rtol=1e-10, atol=1e-300, singles=1)


PRIOR, DISCRETE_PRIOR = stats.gamma(3, scale=2), stats.poisson(mu=2)
ALPHA, POINTS = np.array([0.7, 2, 3]), np.array([[0.2, 0.5, 0.1], [0.3, 0.1, 0.2], [0.5, 0.4, 0.7]])
DIRICHLET, TABLE = stats.dirichlet(ALPHA), np.array([[3, 0, 2], [1, 1, 3]])
SPELLINGS = {
    "keywords": lambda v: stats.t.logpdf(x=v[0], scale=v[1], df=v[2]) + stats.binom.pmf(k=2, p=v[0], n=4),
    "lists": lambda v: stats.norm.logpdf([v[0], 1, v[1]], [[0], [v[2]]], (1, 2, v[2])),
    "no data": lambda v: v[0] + stats.gamma.logpdf(np.empty(0), v[2], scale=v[1]).sum(),
    "shape from a parameter": lambda v: stats.uniform.logpdf(v[0], np.zeros(7), 2) + stats.expon.logpdf(X + 3, v[0])[0],
    "truth values": lambda v: stats.bernoulli.logpmf(X > 0, v[0]),
    "frozen outside": lambda v: PRIOR.logpdf(v) + PRIOR.sf(x=v[0]) + PRIOR.ppf(v[0]) + PRIOR.mean() * v[1],
    "frozen inside": lambda v: stats.norm(0, 2).logpdf(v[0]) + stats.lognorm(v[1], scale=v[2]).logcdf(X + 3),
    "frozen counts": lambda v: stats.nbinom(v[2], p=v[0]).logpmf(COUNTS) + DISCRETE_PRIOR.logpmf(2) * v[0],
    "median": lambda v: stats.weibull_min(v[1], scale=v[2]).median() + stats.lognorm.median(v[0], v[1]),
    "dirichlet point": lambda v: stats.dirichlet.logpdf(special.softmax(v), ALPHA) + DIRICHLET.pdf(v[:2] / 2),
    "dirichlet alpha": lambda v: stats.dirichlet.logpdf(POINTS, alpha=v) + stats.dirichlet(np.exp(v)).pdf(POINTS[:2]),
    "multinomial": lambda v: stats.multinomial.logpmf(TABLE, n=5, p=special.softmax(v)),
    "multinomial rows": lambda v: stats.multinomial([5, 5], special.softmax(v * TABLE, axis=1)).pmf(TABLE),
    "compound": lambda v: (
        stats.dirichlet_multinomial.logpmf(TABLE, v, 5) + stats.dirichlet_multinomial(v + TABLE, [5, 6]).pmf(TABLE)
    ),
    "multinomial zero": lambda v: stats.multinomial.logpmf([3, 0, 2], 5, [v[0], 0, 1 - v[0]]),
}
if hasattr(stats, "Normal"):
    STANDARD, SHIFTED = stats.Normal(), stats.Normal(mu=1, sigma=2)
    SPELLINGS["Normal"] = lambda v: stats.Normal(mu=v[0], sigma=v[1]).logccdf(X) + STANDARD.logpdf(v[2])
    SPELLINGS["Normal outside"] = lambda v: SHIFTED.cdf(v) + SHIFTED.icdf(v[0])


@pytest.mark.parametrize("function", SPELLINGS.values(), ids=SPELLINGS)
def test_each_way_to_call_a_law(function):
    assert_replays(function, [0.4, 1.2, 3.0])


def test_means_and_standard_deviations():
    laws = [(getattr(stats, name), ordinary(name)) for name in CONTINUOUS | DISCRETE if has(name, "moments")]
    assert len(laws) > 15
    for law, shapes in laws:
        placement = [0.5, 2][: 1 + (law.name in CONTINUOUS)]
        for method in (law.mean, law.std, law.var):
            assert_same_entries(method, grid(*[[one] for one in shapes + placement]), singles=0)


def test_a_multinomial_has_scipys_meaning_at_the_edges():
    counts = np.array([[3, 0, 2], [3, 1, 1], [3, 1, 2], [6, -1, 0], [2.5, 0.5, 2]])
    for p in ([0.5, 0, 0.5], [0.6, -0.1, 0.5], [0.2, 0.3, 0.1], [0.8, 0.7, 0.1]):
        found = replayed(stats.multinomial.logpmf, [counts, 5, p], [2])[0]
        assert_allclose(found, quietly(stats.multinomial.logpmf, counts, 5, p))


@pytest.mark.parametrize("point", [[0.5, 0.6, 1], [-0.1, 0.6, 1], [0, 0.5, 1], [0.2, 0.3, -1]])
def test_a_dirichlet_raises_where_scipys_does(point):
    target = recorded(lambda v: stats.dirichlet.logpdf(v[:2], v[2] * ALPHA), [0.2, 0.3, 1]).target()
    with pytest.raises(ValueError, match=r"must be"):
        target(np.array(point, dtype=float), 0)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda v: stats.moyal.logpdf(2, v[0]), "the distribution moyal cannot be recorded"),
        (lambda v: stats.vonmises_line.logpdf(1, v[0]), "the distribution vonmises_line cannot be recorded"),
        (lambda v: stats.exponnorm.ppf(0.3, v[0]), "the ppf of scipy.stats.exponnorm cannot be recorded"),
    ],
)
def test_what_cannot_be_recorded_is_named(function, message):
    with pytest.raises(NotRecordable, match=message):
        recorded(function, [1.0])
