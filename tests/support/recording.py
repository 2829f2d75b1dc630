"""The check that every recorded operation goes through: its value against Python, its gradient against differences."""

import numpy as np
from numpy.testing import assert_allclose

from fastlap._core.targets.foreign import Callback
from fastlap.custom.recording.record import Record


def recorded(function, start, args=()):
    start = np.array(start, dtype=float)
    python = Callback(len(start), np.errstate(all="ignore")(lambda v: function(v, *args)))
    return Record(function, args, start, len(start), python)


def differenced(function, point, step):
    """A gradient of fourth order."""
    rises = [[function(point + h * unit) - function(point - h * unit) for unit in np.eye(len(point))] for h in step]
    return (8 * np.array(rises[0]) - np.array(rises[1])) / (6 * step[1])


def assert_replays(function, start, args=(), *, spread=0.02, rtol=1e-11, gradient_rtol=1e-6, step=1e-4):
    """Record at `start`, and compare there and at two other points, which lie about `spread` away.

    A function that returns an array is judged by a sum of its entries with unequal weights.
    """
    start = np.array(start, dtype=float)
    with np.errstate(all="ignore"):
        shape = np.shape(function(start.copy(), *args))
    weights = np.random.default_rng(1).uniform(0.5, 1.5, shape)

    def total(v, *args):
        result = function(v, *args)
        assert np.shape(result) == shape
        return np.sum(weights * result)

    @np.errstate(all="ignore")
    def python(v):
        return total(v.copy(), *args)

    target = recorded(total, start, args).target()
    for point in [start, *(start + spread * np.random.default_rng(2).uniform(-1, 1, (2, len(start))))]:
        expected = python(point)
        assert np.isfinite(expected), "The test's own function must be finite around its start."
        value, gradient = target(point, 1)
        assert_allclose([value, target(point, 0)[0]], expected, rtol=rtol, atol=rtol)
        slopes = differenced(python, point, (step / 2, step))
        assert_allclose(gradient, slopes, rtol=gradient_rtol, atol=gradient_rtol * (1e-2 + 1e-4 * abs(expected)))
    return target
