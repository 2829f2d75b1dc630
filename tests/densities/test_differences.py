"""Functions of several densities, against the textbook errors of differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastlap as fl

N = 2000
SCORES = stats.norm.ppf((np.arange(N) + 0.5) / N)
Z = stats.norm.ppf(0.975)


def gap_in_cdf(f, g):
    return f.cdf(0.5) - g.cdf(0.5)


def half_width(estimate):
    return (estimate.high - estimate.low) / 2


@pytest.mark.parametrize("kind", ["smooth", "discrete", "atom", "censored"])
def test_a_difference_has_the_error_of_both_samples_though_their_fits_share_a_seed(kind):
    x = {"discrete": SCORES > 0, "atom": np.maximum(SCORES, 0), "censored": np.minimum(SCORES, 1)}.get(kind, SCORES)
    options = {"censored": SCORES > 1} if kind == "censored" else {}
    first, second = (fl.density(x, rng=0, **options) for _ in range(2))
    gap = first.estimate(gap_in_cdf, others=second)
    assert gap.value == 0
    # Each width has a Monte Carlo error of 2%.
    assert half_width(gap) == pytest.approx(np.sqrt(2) * half_width(first.probability(high=0.5)), rel=0.1)
    if kind == "censored":
        assert np.isnan(fl.density(SCORES, rng=0).estimate(lambda f, g: g.cdf(2), others=second).high)


def test_three_shares_against_the_binomial_error():
    first, *others = (fl.density(SCORES > 0, rng=0) for _ in range(3))
    contrast = first.estimate(lambda f, g, h: f.cdf(0) + g.cdf(0) - 2 * h.cdf(0), others=others)
    assert half_width(contrast) == pytest.approx(Z * np.sqrt(6 * 0.25 / N), rel=0.08)


def test_marginals_of_one_joint_density_stay_paired():
    rows = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], N)
    joint, nodes = fl.density(rows, rng=0), np.linspace(-5, 5, 41)
    gap = joint.marginal(0).estimate(
        lambda f, g: np.trapezoid(g.cdf(nodes) - f.cdf(nodes), nodes), others=joint.marginal(1)
    )
    differences = rows[:, 0] - rows[:, 1]
    error = stats.sem(differences)  # a third of that of unpaired samples
    assert_allclose(gap, differences.mean() + Z * error * np.array([0, -1, 1]), atol=0.5 * error)


def test_wrong_ways_to_compare_are_told_the_right_one():
    fit = fl.density(SCORES, rng=0)
    with pytest.raises(TypeError, match="others=second"):
        fit.quantile(0.9) - fit.quantile(0.1)
    assert_allclose(fit.quantile(0.5) - np.ones(3), np.array(fit.quantile(0.5)) - 1)
    with pytest.raises(TypeError, match="Each of others must be a fitted density"):
        fit.estimate(gap_in_cdf, others=SCORES)
