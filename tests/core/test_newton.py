import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from fastlap._core.optimise.newton import Outcome, maximise
from fastlap._core.targets.foreign import Callback


def climb(value, gradient, hessian, start):
    return maximise(Callback(len(start), value, gradient, hessian), np.array(start, dtype=float))


def test_a_quadratic_takes_one_step_whatever_its_units():
    scales = np.array([1e-6, 1, 1e6])
    precision = (np.eye(3) + 0.9) / np.outer(scales, scales)
    found = climb(
        lambda v: -(v - scales) @ precision @ (v - scales) / 2,
        lambda v: precision @ (scales - v),
        lambda v: -precision,
        [0, 0, 0],
    )
    assert (found.outcome, found.iterations) == (Outcome.CONVERGED, 1)
    assert_allclose(found.point, scales, rtol=1e-12)
    assert found.log_determinant == pytest.approx(np.linalg.slogdet(precision)[1])


@pytest.mark.parametrize("start", [[-1.2, 1], [0, 5], [30, -40], [0, 1, 0, 1, 0]])
def test_rosenbrock_through_indefinite_regions(start):
    found = climb(
        lambda v: -optimize.rosen(v), lambda v: -optimize.rosen_der(v), lambda v: -optimize.rosen_hess(v), start
    )
    assert found.outcome == Outcome.CONVERGED
    assert_allclose(found.point, 1, atol=1e-8)


def test_leaves_a_saddle_where_the_gradient_is_zero():
    found = climb(
        lambda v: -((v[0] ** 2 - 1) ** 2) - v[1] ** 2,
        lambda v: [-4 * v[0] * (v[0] ** 2 - 1), -2 * v[1]],
        lambda v: np.diag([4 - 12 * v[0] ** 2, -2]),
        [0, 0],
    )
    assert found.outcome == Outcome.CONVERGED
    assert_allclose(np.abs(found.point), [1, 0], atol=1e-9)


def test_line_search_stops_a_full_step_from_diverging():
    found = climb(lambda v: -np.hypot(1, v), lambda v: -v / np.hypot(1, v), lambda v: -(np.hypot(1, v) ** -3), [1e4])
    assert found.outcome == Outcome.CONVERGED
    assert_allclose(found.point, 0, atol=1e-9)


def test_steps_back_from_outside_the_support():
    found = climb(
        lambda v: 2 * np.log(v[0]) - v[0] if v[0] > 0 else np.nan, lambda v: 2 / v - 1, lambda v: -2 / v**2, [50]
    )
    assert found.outcome == Outcome.CONVERGED
    assert_allclose(found.point, 2)


def test_converges_when_rounding_hides_the_gain():
    found = climb(lambda v: 1e13 + v - np.exp(v), lambda v: 1 - np.exp(v), lambda v: -np.exp(v), [3])
    assert found.outcome == Outcome.CONVERGED
    assert_allclose(found.point, 0, atol=1e-9)


@pytest.mark.parametrize(
    ("functions", "start", "outcome"),
    [
        (
            (lambda v: -(v.sum() ** 2), lambda v: [-2 * v.sum()] * 2, lambda v: np.full((2, 2), -2)),
            [1, 2],
            Outcome.SINGULAR,
        ),
        ((lambda v: -(v**4), lambda v: -4 * v**3, lambda v: -12 * v**2), [1], Outcome.FLATTENS),
        ((lambda v: -np.exp(-v), lambda v: np.exp(-v), lambda v: -np.exp(-v)), [0], Outcome.FLATTENS),
        ((lambda v: v, lambda v: 1, lambda v: 0), [0], Outcome.ITERATION_LIMIT),
        ((lambda v: -(v**2), lambda v: 2 * v, lambda v: -2), [1], Outcome.NO_ASCENT),
        ((lambda v: np.nan, lambda v: 0, lambda v: -1), [0], Outcome.BAD_START),
        ((lambda v: 0, lambda v: 0, lambda v: np.nan), [0], Outcome.BAD_START),
    ],
)
def test_each_failure_is_told_apart(functions, start, outcome):
    assert climb(*functions, start).outcome == outcome


def test_a_failure_in_the_target_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        climb(lambda v: -((v - 3) ** 2), lambda v: 1 / 0 if v[0] > 2 else 6 - 2 * v, lambda v: -2, [0])


def test_a_dimension_that_would_overflow_lapack_is_refused():
    with pytest.raises(ValueError, match="32767 coordinates are too many"):
        climb(np.sum, np.ones_like, np.diag, np.zeros(32767))
