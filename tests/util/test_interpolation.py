import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import PchipInterpolator

from fastlap._util.interpolation import MonotoneCubic


@pytest.mark.parametrize("size", [3, 4, 12])
def test_the_monotone_cubic_is_scipys(size, rng):
    for _ in range(30):
        nodes, values = rng.exponential(size=size).cumsum(), rng.normal(size=size).cumsum().round()
        x = np.append(nodes, rng.uniform(nodes[0], nodes[-1], 50))
        assert_allclose(MonotoneCubic(nodes, values)(x), PchipInterpolator(nodes, values)(x), atol=1e-10)
