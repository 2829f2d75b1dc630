"""The half-nat width of densities for which it is known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastlap._core.targets.foreign import Callback
from fastlap.engine.laplace.half_nat import half_nat_scales

# Each has its top at zero, and is given with the two distances at which it has fallen by half a nat.
SHAPES = {
    "normal": (lambda x: -((x / 3) ** 2) / 2, [3, 3]),
    "kink": (lambda x: -abs(x), [0.5, 0.5]),
    "lopsided kink": (lambda x: min(1000 * x, -x), [0.0005, 0.5]),
    "edge": (lambda x: -x if x >= 0 else -np.inf, [0, 0.5]),
    "undefined past an edge": (lambda x: -x if x >= 0 else np.nan, [0, 0.5]),
    "flat between walls": (lambda x: 0 if -1 < x < 4 else -np.inf, [1, 4]),
    "steep": (lambda x: -(x**8), [0.5 ** (1 / 8)] * 2),
    "Cauchy": (lambda x: -np.log1p(x * x), [np.expm1(0.5) ** 0.5] * 2),
}


@pytest.mark.parametrize("guess", [1e-6, 1.0, 1e6])
@pytest.mark.parametrize(("log_density", "sides"), SHAPES.values(), ids=SHAPES)
def test_the_width_is_found_from_any_guess(log_density, sides, guess):
    target = Callback(1, lambda v: log_density(v[0]))
    found = half_nat_scales(target, np.zeros(1), np.eye(1), np.array([guess]))
    assert_allclose(found, np.sqrt(np.mean(np.square(sides))), rtol=0.02)


def test_a_normal_along_any_directions(rng):
    root, directions, centre = rng.normal(size=(3, 3)), rng.normal(size=(2, 3)), rng.normal(size=3)
    target = Callback(3, lambda v: 7 - np.square(root @ (v - centre)).sum() / 2)
    found = half_nat_scales(target, centre, directions, np.ones(2))
    assert_allclose(found, 1 / np.linalg.norm(directions @ root.T, axis=1), rtol=1e-9)
