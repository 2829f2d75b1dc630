import numpy as np
from numpy.testing import assert_allclose

from fastlap._core.targets.foreign import Callback
from fastlap.engine.model.coordinates import Bounds


def test_many_values_are_those_of_single_calls(rng):
    bounds = Bounds(np.array([-np.inf, 0, 1, -np.inf]), np.array([np.inf, np.inf, 2, 3]))
    target, points = bounds.around(Callback(4, lambda x: -x @ x)), rng.normal(size=(9, 4))
    points[[1, 4, 5], [0, 2, 1]] = np.nan, 50, -800  # not a number, and rounded onto two bounds
    values = target.values(np.asfortranarray(points))
    assert np.flatnonzero(values == -np.inf).tolist() == [1, 4, 5]
    assert_allclose(values, [target(point, 0)[0] for point in points], rtol=1e-14)
    assert target.values(points[[4]]) == -np.inf
    assert target.values(points[:0]).shape == (0,)
