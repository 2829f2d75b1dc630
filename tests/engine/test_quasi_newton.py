"""BFGS against the textbook's update, and its two step rules on functions whose maxima are known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special

from fastlap._core.optimise.cholesky import cholesky_of
from fastlap._core.optimise.climbs import Basins, Climber, Ending, InverseHessian
from fastlap._core.targets.foreign import Callback
from fastlap.engine.laplace.quasi_newton import converge


def climb(target, start, root, known=None):
    return Climber(target, np.array(root, dtype=float).T, 2e-16, 200, known).climb(np.array(start, dtype=float), 200)


def test_the_two_loops_are_the_textbook_update(rng):
    root = rng.normal(size=(6, 12))
    true, estimate, pairs = root @ root.T, InverseHessian(6, max_steps=9), []
    for step in rng.normal(size=(9, 6)):
        fall, gradient = true @ step, rng.normal(size=6)
        assert not estimate.update(step, -fall)
        assert estimate.update(step, fall)
        pairs.append((step, fall))
        inverse = np.eye(6) * (step @ fall) / (fall @ fall)
        for s, y in pairs:
            projection = np.eye(6) - np.outer(s, y) / (s @ y)
            inverse = projection @ inverse @ projection.T + np.outer(s, s) / (s @ y)
        assert_allclose(estimate.times(gradient), inverse @ gradient, rtol=1e-8)


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("root", [np.diag([0.01, 3]), [[1, 0], [-2, 0.1]]])
def test_a_climb_follows_a_curved_ridge_from_a_poor_precision(root, order):
    target = Callback(2, *[lambda v: -optimize.rosen(v), lambda v: -optimize.rosen_der(v)][: order + 1])
    top = climb(target, [-1.2, 1], root)
    assert top.ending == Ending.SETTLED
    assert top.value == -optimize.rosen(top.point)
    assert top.value > -0.005  # within a tenth of an sd


def test_a_climb_comes_in_from_a_heavy_tail_and_stops_at_a_known_point():
    target = Callback(1, lambda v: -np.log1p(v[0] ** 2), lambda v: -2 * v / (1 + v**2))
    assert_allclose(climb(target, [1000], [[1]]).point, 0, atol=0.01)
    known = Basins(1, 0.5)
    known.add(np.zeros(1), np.eye(1))
    assert climb(target, [1000], [[1]], known).ending == Ending.KNOWN


def test_a_climb_steps_back_from_outside_the_support():
    target = Callback(1, lambda v: 2 * np.log(v[0]) - v[0] if v[0] > 0 else np.nan, lambda v: 2 / v - 1)
    assert_allclose(climb(target, [50], [[100]]).point, 2, atol=0.01)
    assert climb(target, [-1], [[100]]).ending == Ending.LOST


def test_a_climb_keeps_to_its_axes():
    target = Callback(2, lambda v: v[0] * v[1] - v @ v)
    assert_allclose(climb(target, [9, 4], [[1], [0]]).point, [2, 4], atol=0.01)


def test_basins_are_ellipsoids(rng):
    centres, roots, basins = (
        rng.normal(size=(3, 5)),
        np.tril(rng.normal(size=(3, 5, 5))) + 3 * np.eye(5),
        Basins(5, 1.5),
    )
    for centre, root in zip(centres, roots, strict=True):
        basins.add(centre, root)
    points = 2 * rng.normal(size=(200, 5))
    distances = np.linalg.norm(np.linalg.solve(roots, (points - centres[:, None]).transpose(0, 2, 1)), axis=1)
    assert_array_equal([point in basins for point in points], distances.min(axis=0) < 1.5)


def test_a_subsamples_hessian_converges_in_a_few_gradients(rng):
    X = rng.normal(size=(8000, 10))
    y, calls = rng.logistic(size=8000) < X[:, 0] / 2, []

    def gradient(v):
        calls.append(v)
        return (y - special.expit(X @ v)) @ X

    target = Callback(10, lambda v: y @ X @ v - np.logaddexp(0, X @ v).sum(), gradient)
    found, arrived = converge(target, np.zeros(10), cholesky_of(8 * X[:1000].T @ X[:1000] / 4), 1e-11)
    assert arrived
    assert len(calls) <= 12
    means = special.expit(X @ found)
    assert gradient(found) @ np.linalg.solve(X.T * (means * (1 - means)) @ X, gradient(found)) < 1e-10


def test_a_precision_that_overshoots_leaves_the_start_as_it_is():
    start = np.ones(2)
    target = Callback(2, lambda v: -v @ v / 2, lambda v: -v)
    found, arrived = converge(target, start, cholesky_of(np.eye(2) / 25), 1e-11)
    assert found is start
    assert not arrived
    found, arrived = converge(target, start, cholesky_of(np.eye(2) / 4), 1e-11)  # a shorter step does gain
    assert arrived
    np.testing.assert_allclose(found, 0, atol=1e-12)
