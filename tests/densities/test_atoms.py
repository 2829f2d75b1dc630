"""Discrete data and point masses, against the data's own shares and the closed forms of their posteriors."""

import pickle

import arviz as az
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import fastlap as fl
from support.data import ERUPTIONS
from support.densities import AGES, heaped, quick

KOLMOGOROV = stats.kstwobign.ppf(0.999)
GAMMA = stats.gamma(2, scale=5)


def inflated(x, share, rng, atom=0.0):
    return np.where(rng.random(len(x)) < share, atom, x)


def assert_jeffreys(estimate, count, n):
    """To within four Monte Carlo errors of 2000 draws."""
    law = stats.beta(count + 0.5, n - count + 0.5)
    assert estimate.value == pytest.approx(count / n)
    assert_allclose(estimate[1:], law.ppf([0.025, 0.975]), atol=0.25 * law.std())


DISCRETE = {
    "mostly zeros": lambda rng: rng.poisson(0.1, 10_000),
    "almost constant": lambda rng: np.array([7] * 1500 + [8] * 4),
    "binary": lambda rng: rng.random(200) < 0.3,
    "ratings": lambda rng: rng.choice(5, 400, p=[0.1, 0.05, 0.2, 0.4, 0.25]) + 1,
    "half stars": lambda rng: np.clip(np.round(rng.normal(6.8, 1.6, 500)), 1, 10) / 2,
    "ratings and a code": lambda rng: inflated(rng.integers(1, 6, 500), 0.03, rng, 99),
    "visits": lambda rng: rng.negative_binomial(0.5, 0.1, 3000),
    "few counts": lambda rng: rng.poisson(3, 25),
    "counts clear of zero": lambda rng: rng.poisson(12, 2000),
    "counts far from zero": lambda rng: rng.poisson(30, 10_000),
    "successes": lambda rng: rng.binomial(10, 0.5, 5000),
    "zero-inflated counts": lambda rng: inflated(rng.poisson(10, 2000), 0.3, rng),
    "a stray value": lambda rng: np.append(rng.poisson(3, 5000), 2.5),
    "a long tail": lambda rng: rng.zipf(2, 10_000),
    "prices": lambda rng: rng.choice([4.99, 9.99, 14.5, 19.99, 25, 49.99, 75, 99, 120, 199], 500),
    "logs of counts": lambda rng: np.log1p(rng.negative_binomial(0.5, 0.1, 3000)),
}


@pytest.mark.parametrize("case", DISCRETE)
def test_discrete_data_get_their_own_distribution(case, rng):
    given = DISCRETE[case](rng)
    fit, x, q = fl.density(given, rng=0), given.astype(float), [0.01, 0.05, 0.25, 0.5, 0.9, 0.99]
    values, counts = np.unique(x, return_counts=True)
    assert list(fit.atoms()) == values.tolist()
    assert_allclose(fit.pmf(values), counts / len(x))
    assert_allclose(fit.cdf(values), counts.cumsum() / len(x))
    assert_allclose(fit.probability(high=values).value, counts.cumsum() / len(x))
    assert_allclose(fit.probability(low=values).value, counts[::-1].cumsum()[::-1] / len(x))
    assert_array_equal(fit.quantile(q).value, np.quantile(x, q, method="inverted_cdf"))
    assert_array_equal(fit.ppf(q), fit.quantile(q).value)
    assert fit.quantile(q).low.min() >= 0
    found = [estimate.value for estimate in fit.moments().values()]
    assert_allclose(found, [x.mean(), x.std(), stats.skew(x), stats.kurtosis(x)], rtol=1e-8)
    assert fit.entropy().value == pytest.approx(stats.entropy(counts))
    assert np.isin(fit.rvs(2000, rng), values).all()
    assert "Discrete distribution" in str(fit)


def test_the_intervals_of_discrete_data_are_those_of_sampling_theory(rng):
    x = DISCRETE["visits"](rng)
    fit = fl.density(x, rng=0)
    assert_jeffreys(fit.probability(high=2), np.sum(x <= 2), len(x))
    mean = fit.moments()["mean"]
    assert mean.high - mean.low == pytest.approx(3.92 * stats.sem(x), rel=0.08)
    assert_allclose(fit.expectation(lambda k: k), mean)
    assert_allclose(fit.estimate(lambda f: f.cdf(2)), fit.probability(high=2), atol=0.002)
    assert fit.modes().places.value[0] == 0
    (low, high), (lowest, highest) = fit.band([0, 1, 2]), fit.band([0, 1, 2], simultaneous=True)
    assert_allclose([low[1], high[1]], fit.atoms()[1][1:])
    assert np.all((lowest < low) & (high < highest))


def test_unseen_values_keep_a_chance_and_impossible_ones_do_not():
    fit = fl.density([0] * 150 + [1] * 40 + [3] * 10, rng=0)
    for unseen in (fit.probability(2, 2), fit.probability(low=30)):
        assert_allclose(unseen, [0, 0, stats.beta(0.5, 200.5).ppf(0.975)])
    assert fit.probability(high=-1) == fit.probability(0.2, 0.8) == (0, 0, 0)
    assert fit.probability() == fit.probability(low=0) == (1, 1, 1)
    assert np.isfinite(fit.logpdf([2, 30, 1e200])).all()
    assert_array_equal(fit.cdf([[-5, 0.5], [np.nan, np.inf]]), [[0, 0.75], [np.nan, 1]])
    assert_array_equal(fit.pdf([-5, np.nan, np.inf]), [0, np.nan, 0])
    assert_allclose(fit([0, 1, 3]), [0.75, 0.2, 0.05], atol=1 / 200)


def test_resolution_settles_whether_data_are_discrete(rng):
    counts = np.round(rng.normal(60, 60**0.5, 3000))
    assert not quick(counts).atoms()
    assert quick(counts, resolution="discrete").cdf(55) == pytest.approx(np.mean(counts <= 55))
    assert quick(rng.poisson(4, 3000), resolution=1).model.resolution == 1


def test_a_baseline_visit_is_an_atom_among_heaped_later_ones(rng):
    planned = np.repeat([0, 14, 28, 42, 56, 70], 300)
    days = planned + (planned > 0) * np.round(rng.exponential(5, 1800)) * (rng.random(1800) < 0.5)
    fit = fl.density(days, rng=0)
    assert fit.probability(high=0).value == pytest.approx(1 / 6, abs=1 / 1800)
    assert fit.quantile(0.05).value == 0


def test_widely_spread_counts_have_no_negative_quantile(rng):
    fit = fl.density(rng.negative_binomial(1, 0.01, 100), rng=0)
    assert not fit.atoms()
    assert fit.quantile(1e-4).low >= 0


MIXED = {
    **{
        f"{share:.0%} zeros": (lambda rng: rng.gamma(2, 5, 2000), {0: share}) for share in (0.01, 0.1, 0.17, 0.68, 0.95)
    },
    "nearly all zeros": (lambda rng: rng.lognormal(0, 0.5, 100_000), {0: 0.999}),
    "few rows": (lambda rng: rng.gamma(2, 5, 40), {0: 0.3}),
    "sentinels": (lambda rng: rng.normal(50, 10, 3000), {9999: 0.01}),
    "zeros and a sentinel": (lambda rng: rng.lognormal(0, 0.5, 500), {-999: 0.07, 0: 0.3}),
    "codes among whole numbers": (lambda rng: rng.normal(500, 80, 3000).round(), {9997: 0.01, 9998: 0.02, 9999: 0.01}),
    "top-coded": (lambda rng: np.minimum(rng.lognormal(size=2000), 4), {4: 0}),
    "top-coded whole numbers": (lambda rng: np.minimum(rng.gamma(9, 20, 5000).round(), 280), {280: 0}),
    "ends and middle": (lambda rng: rng.beta(2, 2, 1000), {0: 0.1, 0.5: 0.1, 1: 0.1}),
    "inside": (lambda rng: rng.normal(size=1000), {0.3: 0.2}),
    "inside whole numbers": (lambda rng: rng.normal(0, 60, 5000).round(), {0: 0.2}),
    "cents": (lambda rng: rng.lognormal(3, 0.7, 5000).round(2), {0: 0.3}),
    "whole units": (lambda rng: rng.exponential(200, 5000).round(), {0: 0.68}),
    "single precision": (lambda rng: rng.gamma(2, 5, 200_000).astype(np.float32).astype(float), {0: 0.01}),
}


@pytest.mark.parametrize("case", MIXED)
def test_point_masses_are_atoms_beside_a_density(case, rng):
    make, atoms = MIXED[case]
    x = make(rng)
    for atom, share in atoms.items():
        x = inflated(x, share, rng, atom)
    fit, n = fl.density(x, rng=0), len(x)
    assert list(fit.atoms()) == list(atoms)
    grid = np.quantile(x, np.linspace(0, 1, 41), method="lower")
    assert np.abs(fit.cdf(grid) - np.mean(x[:, None] <= grid, axis=0)).max() < KOLMOGOROV / np.sqrt(n)
    assert_allclose(fit.probability(high=grid).value, fit.cdf(grid), atol=1e-7)
    for atom in atoms:
        assert fit.cdf(atom) - fit.cdf(atom - 1e-9) == pytest.approx(fit.pmf(atom), abs=1e-6)
        assert fit.pmf(atom) == pytest.approx(np.mean(x == atom), abs=0.01)
        assert fit.ppf(fit.cdf(atom) - fit.pmf(atom) / 2) == atom
        assert f"Point mass at {atom}: probability" in str(fit)

    mean, q = fit.moments()["mean"], np.linspace(0.0005, 0.9995, 30)
    assert abs(mean.value - x.mean()) < 0.5 * stats.sem(x)
    assert mean.high - mean.low == pytest.approx(3.92 * stats.sem(x), rel=0.25)
    found = fit.quantile(q)
    assert_allclose(found.value, fit.ppf(q), rtol=1e-9, atol=1e-12)
    assert np.all((found.low <= found.value) & (found.value <= found.high))
    off = ~np.isin(found.value, list(atoms))
    assert_allclose(fit.cdf(found.value[off]), q[off], atol=1e-9)
    draws, share = fit.rvs(20_000, rng), fit.pmf(list(atoms)).sum()
    assert np.isin(draws, list(atoms)).mean() == pytest.approx(share, abs=4 * np.sqrt(share * (1 - share) / 20_000))


def test_the_density_and_its_bands_are_scaled_by_the_continuous_share(rng):
    rest, x = GAMMA.rvs(300, random_state=rng), np.array([3.0, 8, 15])
    fit, alone = fl.density(np.append(np.zeros(2700), rest), rng=0), fl.density(rest, bounds=(0, None), rng=0)
    assert_jeffreys(fit.atoms()[0], 2700, 3000)
    assert_allclose(fit.pdf(x), 0.1 * alone.pdf(x))
    assert fit.cdf(-1e-9) == fit.pdf(-1e-9) == fit.quantile(0.001).low == 0
    assert fit.integrate_box_1d(0, 8) == pytest.approx(0.9 + integrate.quad(fit.pdf, 0, 8)[0])
    assert fit.entropy().value == pytest.approx(stats.entropy([0.9, 0.1]) + 0.1 * alone.entropy().value)
    assert_allclose(fit.estimate(lambda f: f.cdf(8)), fit.probability(high=8), atol=1e-6)
    # On the log scale, the variance of the share adds to that of the density.
    widths, own = (np.diff(np.log(each.band(x)), axis=0)[0] for each in (fit, alone))
    assert_allclose(widths, np.hypot(own, 3.92 * np.sqrt(0.9 / 300)), rtol=0.06)


def test_ties_that_are_not_atoms(rng):
    for _ in range(5):
        assert not quick(ERUPTIONS, weights=rng.integers(1, 4, len(ERUPTIONS))).atoms()
        assert not quick(rng.choice(rng.normal(size=300), 300)).atoms()
        assert not quick(rng.normal(size=60), weights=rng.exponential(size=60)).atoms()
        assert not quick(heaped(AGES.rvs(200, random_state=rng), [1, 5, 10], [0.5, 0.3, 0.2], rng)).atoms()
        assert not quick(np.round(40 + 3 * rng.normal(size=200))).atoms()


ANY = {
    "ratings": DISCRETE["ratings"],
    "visits": DISCRETE["visits"],
    "zero-inflated counts": DISCRETE["zero-inflated counts"],
    "amounts": lambda rng: inflated(GAMMA.rvs(1000, random_state=rng), 0.3, rng),
    "cents": lambda rng: inflated(GAMMA.rvs(1000, random_state=rng).round(2), 0.3, rng),
}


@pytest.mark.parametrize("case", ANY)
def test_any_units_and_any_container(case, rng):
    x = ANY[case](rng)
    fit, q, grid = quick(x, rng=0), [0.051, 0.451, 0.901], np.quantile(x, [0.1, 0.5, 0.8]) + 0.25
    for a, b in [(1e-9, 0), (1e9, -3e9), (-0.1, 7)]:
        other = quick(a * x + b)
        assert len(other.atoms()) == len(fit.atoms())
        assert_allclose(other.cdf(a * grid + b), fit.cdf(grid) if a > 0 else 1 - fit.cdf(grid), atol=1e-5)
    values, counts = np.unique(x, return_counts=True)
    for other in (
        quick(np.append(values, -5), weights=np.append(counts, 0), rng=0),
        quick(pd.Series(x), rng=0),
        quick(da.from_array(np.sort(x), 170), rng=0),
        pickle.loads(pickle.dumps(fit)),
    ):
        assert isinstance(other, fl.DensityFit)
        assert other.n == len(x)
        assert_allclose(other.quantile(q), fit.quantile(q), rtol=1e-4)
        assert_allclose(other.band(grid), fit.band(grid), rtol=1e-4)


def test_atoms_on_a_period(rng):
    x = inflated(rng.normal(350, 30, 2000) % 360, 0.2, rng, 0) + 360 * rng.integers(0, 2, 2000)
    fit, angles = fl.density(x, period=360, rng=0), x % 360
    assert_allclose(fit.pmf([0, 360, -720]), np.mean(angles == 0))
    for low, high in [(340, 20), (0, 90), (10, 300), (300, 360)]:
        inside = np.mean((angles - low) % 360 <= (high - low) % 360)
        assert fit.probability(low, high).value == pytest.approx(inside, abs=1 / np.sqrt(2000))
    assert fit.moments()["mean"].value == pytest.approx(stats.circmean(angles, 360), abs=0.2)
    days = fl.density(np.arange(7).repeat([9, 8, 7, 6, 5, 30, 35]), period=7, rng=0)
    assert_allclose([days.probability(5, 0).value, days.probability(high=1).value, days.cdf(1)], [0.74, 0.17, 0.17])


@pytest.mark.parametrize("case", ["visits", "amounts"])
def test_cross_validation_of_counts_is_that_of_the_rows(case, rng):
    x = np.sort(ANY[case](rng)[:400])
    values, counts = np.unique(x, return_counts=True)
    rows, table = fl.density(x, rng=0), fl.density(values, weights=counts, rng=0)
    expected = rows.to_arviz(x).log_likelihood["x"]
    assert_allclose(table.to_arviz(values, counts).log_likelihood["x"], expected, rtol=1e-4)
    assert float(expected[..., 0].mean()) == pytest.approx(np.log(counts[0] / 400), abs=0.01)
    with pytest.raises(ValueError, match=r"to_arviz\(x, weights\)"):
        table.to_arviz(values)
    assert len(az.summary(rows.to_arviz())) == len(rows.names)


def test_plots_show_the_atoms(rng):
    x = inflated(inflated(GAMMA.rvs(1000, random_state=rng), 0.3, rng), 0.02, rng, 9999)
    ax = quick(x).plot()
    assert [text.get_text().split(" =")[0] for text in ax.get_legend().texts[-2:]] == ["P(0)", "P(9999)"]
    assert ax.get_xlim()[1] < 100
    assert_allclose(quick([1, 2, 2, 3, 3, 3]).plot().lines[0].get_data(), [[1, 2, 3], [1 / 6, 2 / 6, 3 / 6]])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda rng: rng.integers(1, 6, 500), r"x\['b'\] is discrete, with 5 distinct values"),
        (lambda rng: rng.poisson(3, 500), r"x\['b'\] is discrete"),
        (
            lambda rng: np.append(np.zeros(50), rng.gamma(2, size=450)),
            r"x\['b'\] has a point mass: 10% of it is exactly 0",
        ),
        (lambda rng: np.append(np.full(5, 9999), rng.normal(size=495)), "1% of it is exactly 9999"),
    ],
)
def test_a_joint_density_names_the_column_that_it_cannot_describe(make, message, rng):
    with pytest.raises(ValueError, match=message):
        fl.density(pd.DataFrame({"a": rng.normal(size=500), "b": make(rng)}))


def whole_quantiles(law, n):
    return np.round(law.ppf((np.arange(n) + 0.5) / n))


def test_rounded_lengths_whose_variance_happens_to_be_their_mean_get_a_curve():
    skewed = whole_quantiles(stats.gamma(20, loc=200 - np.sqrt(20 * 200), scale=np.sqrt(10)), 340)
    two_groups = np.append(whole_quantiles(stats.norm(191, 7), 890), whole_quantiles(stats.norm(216, 7), 610))
    for x, modes in (skewed, 1), (two_groups, 2):
        assert x.var() == pytest.approx(x.mean(), rel=0.05)
        fit = fl.density(x, rng=0)
        assert not fit.atoms()
        assert fit.modes().count.value == modes
