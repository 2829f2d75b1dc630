"""What keeps the bands of small samples honest, and their posterior near to normal."""

import numpy as np
import pytest
from scipy import stats

import fastlap as fl
from benchmarks.densities import features
from benchmarks.densities.laws import TUNING
from fastlap.densities.selection.smoothness import empty_stretches


def test_a_steep_rise_is_within_the_bands(rng):
    """To within three binomial errors."""
    law, samples, held = TUNING["Lognormal"], 50, []
    x = law.ppf(features.JUDGED)
    for _ in range(samples):
        fit = fl.density(law.sample(100, rng), rng=rng, threads=1)
        low, high = np.swapaxes([fit.band(x), fit.band(x, simultaneous=True)], 0, 1)
        pointwise, simultaneous = (low < law.pdf(x)) & (law.pdf(x) < high)
        held.append((pointwise.mean(), simultaneous.all()))
    assert np.mean(held, axis=0).min() > 0.95 - 3 * np.sqrt(0.95 * 0.05 / samples)


@pytest.mark.parametrize(("law", "has_edge"), [(stats.expon(), True), (stats.lognorm(1), False)])
def test_an_edge_is_told_from_a_steep_rise(law, has_edge):
    x = law.ppf((np.arange(200) + 0.5) / 200)
    fit = fl.density(x, method="laplace")
    assert (fit.pdf(x[0]) > 0.8 * fit.pdf(x).max()) == has_edge


def test_the_log_density_is_held_where_there_are_no_data():
    model = fl.density(stats.t(3).ppf((np.arange(100) + 0.5) / 100), method="laplace").model
    found, basis = fl.laplace(model), model.basis
    shares = model.likelihood.partition(found.mode, 1)[1]
    slopes, depths = basis.at(basis.sites) - shares, -np.log(100 * shares)
    sds = np.sqrt(np.sum(slopes @ found.cov * slopes, axis=1))
    allowed = np.maximum(empty_stretches.FREE_SD, empty_stretches.SHARE_OF_DEPTH * depths)
    assert np.max((sds / allowed)[depths > 0]) == pytest.approx(1, abs=0.05)


def test_the_blur_of_a_normal_law_is_normal():
    x = np.linspace(-3, 3, 7)
    assert features.blurred(TUNING["Gaussian"], 0.75)(x) == pytest.approx(stats.norm(0, 1.25).pdf(x), rel=0.01)
