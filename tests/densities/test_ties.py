"""Rounded, heaped and repeated data, against the laws that they were drawn from."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastlap as fl
from support.densities import AGES, assert_holds, heaped, modes, quick


def significant(x, digits):
    step = 10 ** (np.floor(np.log10(x)) + 1 - digits)
    return np.round(x / step) * step


def as_single_precision_differences(x, rng):
    offsets = 1e3 * rng.random(len(x))
    return np.float32(np.round(x) + offsets) - np.float32(offsets)


TIED = {
    "fives and tens": lambda x, rng: heaped(x, [1, 5, 10], [0.5, 0.3, 0.2], rng),
    "twos and fives": lambda x, rng: heaped(x, [1, 2, 5, 10], [0.6, 0.1, 0.2, 0.1], rng),
    "faint": lambda x, rng: heaped(x, [1, 5], [0.95, 0.05], rng),
    "among exact values": lambda x, rng: heaped(x, [0, 0.5, 5], [0.6, 0.2, 0.2], rng),
    "in other units": lambda x, rng: np.round(heaped(x / 0.4536, [1, 5, 10], [0.4, 0.4, 0.2], rng) * 0.4536, 1),
    "differences in single precision": as_single_precision_differences,
    "with outliers": lambda x, rng: np.round(np.append(x, [1e4, 2e4, 9e9]), 1),
    "three decimals": lambda x, rng: np.round(x, 3),
    "significant digits": lambda x, rng: significant(2.5 * x, 2) / 2.5,
    "rounded logs": lambda x, rng: np.exp(np.round(np.log(x), 2)),
}


@pytest.mark.parametrize("n", [3000, 200_000])
@pytest.mark.parametrize("case", TIED)
def test_ties_leave_no_comb(case, n, rng):
    fit, x = quick(TIED[case](AGES.rvs(n, random_state=rng), rng)), AGES.ppf(np.linspace(0.01, 0.99, 500))
    assert len(modes(fit, x[0], x[-1])) == 1
    assert np.abs(fit.cdf(x) - AGES.cdf(x)).max() < stats.kstwobign.ppf(0.999) / np.sqrt(n)


def test_heaps_are_named_with_their_share_and_move_with_the_units(rng):
    x, grid = TIED["fives and tens"](AGES.rvs(20_000, random_state=rng), rng), np.linspace(20, 70, 11)
    fit = quick(x)
    share = float(re.search(r"heaped: (\d+)% .* steps of 5 to 10", str(fit))[1])
    assert share == pytest.approx(50, abs=3)
    assert_allclose(0.37 * quick(1e3 - 0.37 * x).pdf(1e3 - 0.37 * grid), fit.pdf(grid), rtol=1e-4)
    assert_allclose(quick(x, resolution=1).pdf(grid), fit.pdf(grid))


@pytest.mark.parametrize("north", [0, 180, 360])
def test_heaps_at_the_seam_of_a_period(north, rng):
    law, x = stats.vonmises(2, scale=180 / np.pi), np.linspace(-179, 179, 100)
    angles = heaped(np.degrees(rng.vonmises(0, 2, 20_000)), [1, 45], [0.5, 0.5], rng)
    fit = fl.density((angles + north) % 360, period=360, bounds=(north - 180, north + 180), rng=0)
    assert not any(text in str(fit) for text in ("point mass", "Take care"))
    assert np.abs(fit.cdf(x + north) - law.cdf(x)).max() < stats.kstwobign.ppf(0.999) / np.sqrt(20_000)


def test_a_point_mass_leaves_its_surroundings_alone(rng):
    fit, x = quick(np.append(np.zeros(500), rng.exponential(size=4500)), bounds=(0, None)), np.linspace(0.02, 3, 50)
    assert np.abs(fit.cdf(x) - 0.1 - 0.9 * stats.expon.cdf(x)).max() < stats.kstwobign.ppf(0.999) / np.sqrt(5000)
    assert fit.pdf(np.linspace(0, 0.05, 500)).min() > 0.3


def test_very_uneven_weights_make_no_spikes(rng):
    x, weights = rng.normal(size=2000), rng.lognormal(5, 2, 2000)
    fit, effective = quick(x, weights=weights, weight_kind="counts"), weights.sum() ** 2 / (weights @ weights)
    assert np.mean(stats.norm.logpdf(x) - fit.logpdf(x)) < 2 * fit.laplace.effective_dimension / effective


def test_true_peaks_on_a_grid_are_not_heaps(rng):
    fit = quick(np.round(np.append(rng.normal(size=5000), rng.normal(rng.integers(-2, 3, 5000) / 2, 0.1)), 1))
    assert_allclose(modes(fit, -1.2, 1.2), [-1, -0.5, 0, 0.5, 1], atol=0.05)


def test_repeated_rows_narrow_the_bands_and_add_no_detail(rng):
    x, grid = AGES.rvs(400, random_state=rng), np.linspace(20, 70, 11)
    once, often = quick(x, rng=0), quick(x, weights=np.full(400, 100), rng=0)
    assert_allclose(often.pdf(grid), once.pdf(grid), rtol=1e-5)
    assert_allclose(np.diff(np.log(often.band(grid)), axis=0), np.diff(np.log(once.band(grid)), axis=0) / 10, rtol=0.1)


def test_a_heavy_weight_makes_no_spike(rng):
    x = AGES.rvs(5000, random_state=rng)
    fit = quick(x, weights=np.append(40, np.ones(4999)))
    assert fit.pdf(x[0]) < 1.5 * AGES.pdf(x[0])


@pytest.mark.parametrize("step", [0.5, 1, 2.5])
def test_rounding_leaves_no_comb_and_no_extra_spread(step, rng):
    x, grid = np.round(rng.normal(40, 3, 200_000) / step) * step, np.linspace(31, 49, 50)
    fit = fl.density(x, rng=0)
    assert fit.model.resolution == pytest.approx(step)
    assert len(modes(fit, 30, 50)) == 1
    assert_holds(fit, stats.norm(40, 3), grid)
    assert quick(x, resolution=None).model.resolution is None


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: np.append(rng.poisson(3, 5000), 2.5),
        lambda rng: rng.zipf(1.5, 10_000),
        lambda rng: np.round(rng.lognormal(1, 2, 200_000)),
    ],
)
def test_the_intervals_of_a_given_resolution_get_their_observed_shares(make, rng):
    x, k = make(rng), np.arange(1, 5)
    fit, shares = quick(x, resolution=1), np.mean(x[:, None] == k, axis=0)
    assert fit.model.resolution == pytest.approx(1)
    assert np.all(np.abs(fit.cdf(k + 0.5) - fit.cdf(k - 0.5) - shares) < 4 * np.sqrt(shares / len(x)))


@pytest.mark.parametrize("bins", range(5, 25))
def test_bin_midpoints_on_a_period(bins):
    assert_allclose(quick((np.arange(bins) + 0.5) / bins, weights=np.full(bins, 30), period=1).pdf([0, 0.4]), 1)


def test_large_counts_on_a_sparse_grid_leave_no_comb(rng):
    fit = quick(np.round(rng.normal(3000, 700, 189)), weights=rng.integers(500, 3000, 189))
    assert len(modes(fit, 1500, 4500)) == 1
