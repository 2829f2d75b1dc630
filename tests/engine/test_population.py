"""Importance sampling from a mixture that is grown by population Monte Carlo."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import fastlap as fl
from benchmarks.promise import problems
from fastlap.engine.fit import LADDERS, population_sampling
from fastlap.engine.importance.gaussian_mixture import fitted_mixture
from support.promise import assert_promise


def test_em_finds_the_weighted_moments_of_two_clusters(rng):
    centres, root = np.array([[-20.0, 0], [20, 3]]), np.array([[1, 0], [0.8, 0.6]])
    z = (centres[:, None] + rng.normal(size=(2, 2000, 2)) @ [root.T, root]).reshape(-1, 2)
    weights = np.repeat([0.5, 1.5], 2000) * rng.uniform(0.5, 1.5, 4000)
    mixture = fitted_mixture(z, weights, 2, rng)
    clusters = zip(np.split(z, 2), np.split(weights, 2), strict=True)
    for k, (points, own) in zip(mixture.centres[:, 0].argsort(), clusters, strict=True):
        assert mixture.shares[k] == pytest.approx(own.sum() / weights.sum())
        assert_allclose(mixture.centres[k], np.average(points, axis=0, weights=own))
        assert_allclose(mixture.roots[k] @ mixture.roots[k].T, np.cov(points.T, aweights=own, ddof=0), atol=1e-3)


@pytest.mark.parametrize(("dim", "bend", "reach"), [(2, 3, 100), (4, 1.5, 3), (5, 0.5, 100)])
def test_a_banana_along_no_coordinate_needs_no_chains(dim, bend, reach, rng):
    assert assert_promise(*problems.boxed_banana(dim, bend, reach, rng), 6).method == "importance"


def test_a_hubble_diagram_with_a_box_prior(rng):
    """The matter density and the equation of state lie on a curve, whose ends the box cuts off."""
    z = np.linspace(0, 1, 21)

    def moduli(matter, w):
        slowness = (matter * (1 + z) ** 3 + (1 - matter) * (1 + z) ** (3 + 3 * w)) ** -0.5
        return 5 * np.log10((1 + z[1:]) * np.cumsum(slowness[..., 1:] + slowness[..., :-1], axis=-1))

    y = moduli(0.3, -1) + 0.05 * rng.normal(size=20)

    def logp(v):
        return -np.sum((y - moduli(*v)) ** 2) / 0.005 if 0 < v[0] < 1 and -3 < v[1] < 0 else -np.inf

    grid = np.column_stack([axis.ravel() for axis in np.meshgrid(np.arange(5e-4, 1, 1e-3), np.arange(-2.995, 0, 0.01))])
    mass = special.softmax(-np.sum((y - moduli(grid[:, :1], grid[:, 1:])) ** 2, axis=1) / 0.005)
    model = fl.Custom(logp, [0.3, -1])
    assert assert_promise(model, problems.from_points(model, grid, mass), 6).method == "importance"


def test_a_light_far_mode_is_not_lost(monkeypatch):
    monkeypatch.setitem(LADDERS, "auto", [population_sampling])
    means = np.array([[20.0, 20], [50, 20]])
    assert_promise(*problems.mixture(np.array([0.995, 0.005]), means, np.ones((2, 2)), means[1]), 4)
