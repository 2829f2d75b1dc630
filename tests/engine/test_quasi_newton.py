"""BFGS against the textbook's update, and its two step rules on functions whose maxima are known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

from fastlap._core.targets.foreign import Callback
from fastlap.engine.laplace.quasi_newton import BFGS, climb, converge
from fastlap.engine.model.precision import DensePrecision, DiagonalPrecision


def never(_):
    return False


def test_the_compact_form_is_the_textbook_update(rng):
    roots = rng.normal(size=(2, 6, 12))
    first, true = roots @ roots.transpose(0, 2, 1)
    precision, point, pairs = DensePrecision.from_matrix(first), rng.normal(size=6), []
    bfgs = BFGS(precision, point, 0, -true @ point, max_steps=9)
    for step in rng.normal(size=(9, 6)):
        point = point + step
        assert bfgs.move(point, precision.whiten(step), 0, -true @ point)
        pairs.append((step, true @ step))
        fall = pairs[-1][1]
        inverse = np.linalg.inv(first) * (step @ fall) / (fall @ np.linalg.solve(first, fall))
        for s, y in pairs:
            projection = np.eye(6) - np.outer(s, y) / (s @ y)
            inverse = projection @ inverse @ projection.T + np.outer(s, s) / (s @ y)
        assert_allclose(precision.unwhiten(bfgs.next_step()), inverse @ -true @ point, rtol=1e-8)


@pytest.mark.parametrize(
    "precision", [DiagonalPrecision(np.array([0.01, 3])), DensePrecision(np.array([[1, 0], [-2, 0.1]]))]
)
def test_a_climb_follows_a_curved_ridge_from_a_poor_precision(precision):
    target = Callback(2, lambda v: -optimize.rosen(v), lambda v: -optimize.rosen_der(v))
    assert_allclose(climb(target, np.array([-1.2, 1]), precision, never), 1, atol=0.02)


def test_a_climb_comes_in_from_a_heavy_tail_and_stops_at_a_known_point():
    target = Callback(1, lambda v: -np.log1p(v[0] ** 2), lambda v: -2 * v / (1 + v**2))
    start, unit = np.array([1000.0]), DiagonalPrecision(np.ones(1))
    assert_allclose(climb(target, start, unit, never), 0, atol=0.01)
    assert climb(target, start, unit, lambda v: abs(v[0]) < 0.5) is None


def test_a_climb_steps_back_from_outside_the_support():
    target = Callback(1, lambda v: 2 * np.log(v[0]) - v[0] if v[0] > 0 else np.nan, lambda v: 2 / v - 1)
    assert_allclose(climb(target, np.array([50.0]), DiagonalPrecision(np.array([100.0])), never), 2, atol=0.01)


def test_a_subsamples_hessian_converges_in_a_few_gradients(rng):
    X = rng.normal(size=(8000, 10))
    y, calls = rng.logistic(size=8000) < X[:, 0] / 2, []

    def gradient(v):
        calls.append(v)
        return (y - special.expit(X @ v)) @ X

    target = Callback(10, lambda v: y @ X @ v - np.logaddexp(0, X @ v).sum(), gradient)
    found = converge(target, np.zeros(10), DensePrecision.from_matrix(8 * X[:1000].T @ X[:1000] / 4), 1e-11)
    assert len(calls) <= 12
    means = special.expit(X @ found)
    assert gradient(found) @ np.linalg.solve(X.T * (means * (1 - means)) @ X, gradient(found)) < 1e-10


def test_a_precision_that_overshoots_leaves_the_start_as_it_is():
    start = np.ones(2)
    assert (
        converge(Callback(2, lambda v: -v @ v / 2, lambda v: -v), start, DiagonalPrecision(5 * start), 1e-11) is start
    )
