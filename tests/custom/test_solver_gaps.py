"""Fits of models whose recorded solver is not quite SciPy's, or makes the function rough."""

import numpy as np
import pytest
from scipy.integrate import odeint, solve_ivp

import fastlap as fl
from fastlap._core.targets.foreign import Callback
from fastlap.custom.comparison import Comparison
from fastlap.engine.model.protocols import prepared, smoothed

DRAWS = np.random.default_rng(0).standard_normal((500, 1))
TIMES = np.arange(16.0)


@pytest.mark.parametrize("level", [0, -1e6])
@pytest.mark.parametrize(("shift", "is_kept"), [(1e-5, True), (0.02, True), (0.06, False)])
def test_a_gap_is_judged_by_how_far_it_moves_the_posterior(level, shift, is_kept):
    exact, shifted = (Callback(1, lambda v, by=by: level - v[0] ** 2 / 2 + by * v[0]) for by in (0, shift))
    bounds = fl.Custom(lambda v: -(v[0] ** 2), [0]).coordinates.bounds
    fault = Comparison(exact, shifted, bounds, 1e-16, None).spot_difference(DRAWS, 2, True, lambda point: 0)
    assert fault is None if is_kept else "smaller rtol and atol" in fault


def left_after_decay(v):
    return odeint(lambda y, t: -v[0] * y, 1.0, [0, 1])[1, 0]


@pytest.mark.parametrize(("draw", "is_kept"), [(1.0, True), (5.5, False)])
def test_solvers_may_take_different_branches_only_far_from_the_posterior(draw, is_kept):
    far = np.array([6.0])
    recorded = fl.Custom(left_after_decay, [1.0]).target()(far, 0)[0]
    assert recorded != left_after_decay(far)

    def logp(v):
        return -np.inf if left_after_decay(v) == recorded else -((v[0] - 1) ** 2)

    model = prepared(fl.Custom(logp, [1.0]))
    assert np.isfinite(logp(far))
    assert not np.isfinite(model.target()(far, 0)[0])
    assert model.verify_at(np.array([[draw]])) is is_kept


def predation(t, y, a, b):
    return [(a - 0.03 * y[1]) * y[0], (0.025 * y[0] - b) * y[1]]


def log_counts(v):
    return np.log(solve_ivp(predation, (0, 15), [30, 5], t_eval=TIMES, args=tuple(v)).y)


def test_a_rough_function_is_searched_in_a_smooth_one_and_sampled_as_it_is():
    data = log_counts([0.55, 0.8]) + 0.1 * np.random.default_rng(0).standard_normal((2, len(TIMES)))

    def logp(v):
        return -50 * np.sum((log_counts(v) - data) ** 2)

    model = prepared(fl.Custom(logp, [0.5, 0.8], bounds=[(0.4, 0.7), (0.6, 1)]))
    assert smoothed(model) is not model
    post = fl.fit(model, rng=0)
    assert "importance sampling" in str(post)

    axes = [np.linspace(mean - 5 * sd, mean + 5 * sd, 101) for mean, sd in zip(post.mean, post.sd, strict=True)]
    grid = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    values = fl.Custom(logp, [0.5, 0.8]).target().values(grid)
    assert values[[0, 5100]] == pytest.approx([logp(grid[0]), logp(grid[5100])], rel=1e-9)
    mean = np.average(grid, axis=0, weights=np.exp(values - values.max()))
    assert np.all(np.abs(post.mean - mean) < 0.1 * post.sd)
