"""Grids of values and kernel density estimates, at variable points."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.interpolate import RegularGridInterpolator

from support.recording import assert_replays, recorded

AXES = (np.array([0, 0.5, 2, 3]), np.arange(3)[::-1], np.linspace(-1, 4, 6))
START = np.array([0.7, 1.4, 2.3])


@pytest.mark.parametrize("trailing", [(), (5,), (2, 3)])
@pytest.mark.parametrize(
    "points",
    [
        lambda v: v,
        tuple,
        lambda v: [[v[0], 0.2, v[2]], list(v)],
        lambda v: (v[0] * np.linspace(0.1, 2, 7), v[1], np.array([[0.5], [1.5]])),
    ],
)
def test_a_grid(rng, points, trailing):
    table = RegularGridInterpolator(AXES, rng.normal(size=(4, 3, 6, *trailing)))
    assert_replays(lambda v: table(points(v)), START)


@pytest.mark.parametrize("fill_value", [None, -3.0, np.nan])
def test_a_grid_inside_and_outside(rng, fill_value):
    table = RegularGridInterpolator(AXES, rng.normal(size=(4, 3, 6)), bounds_error=False, fill_value=fill_value)
    points = np.vstack([rng.uniform(-0.5, 3, (40, 3)), [[0, 0, -1], [3, 2, 4]]])
    assert_allclose(recorded(lambda v: table(v)[0], START).target().values(points), table(points), rtol=1e-11)


def test_a_grid_raises_outside_as_scipys_does():
    table = RegularGridInterpolator(AXES[:1], np.arange(4))
    with pytest.raises(ValueError, match="out of bounds"):
        recorded(lambda v: table(v)[0], [1.0]).target()(np.array([3.5]), 0)


@pytest.mark.parametrize("dim", [1, 3])
def test_a_kernel_density_estimate(rng, dim):
    kde = stats.gaussian_kde(rng.normal(size=(dim, 60)).cumsum(axis=0), weights=rng.uniform(size=60))
    assert_replays(lambda v: np.r_[kde.logpdf(v), kde(list(v)), kde.pdf(np.outer(v, [1, 0.5]))], START[:dim])
