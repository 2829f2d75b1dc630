"""MCMC where the curvature varies widely, or where the mode says nothing of it."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import log_expit

import fastlap as fl
from fastlap._core.mcmc.nuts import NoUTurn
from fastlap.engine.laplace.steps import stepped_coordinates
from fastlap.engine.results.diagnostics import Series


def test_nuts_with_divided_steps_is_exact_in_a_neck_that_whole_steps_cannot_enter():
    target = fl.Custom(lambda v: -((v[0] / 2) ** 2 + v[1] ** 2 * np.exp(-v[0]) + v[0]) / 2, [0, 0]).target()

    def run(max_halvings):
        chain = NoUTurn(target, np.zeros(2), np.eye(2), np.random.SFC64(0))
        chain.step_size, chain.max_halvings = 1.0, max_halvings
        chain.move_to(np.zeros(2))
        chain.run(draws := np.empty((400_000, 2)))
        return draws[:, 0], chain.divergences

    log_variances, divergences = run(8)
    assert divergences < run(0)[1] / 1000
    for score in (-2, -1, 0, 1, 2):
        is_below = (log_variances < 2 * score).astype(float)
        error = Series(is_below.reshape(4, -1)).mcse_mean()
        assert is_below.mean() == pytest.approx(stats.norm.cdf(score), abs=4 * error)
        assert error < 0.004


@pytest.mark.parametrize("foot", [0.3, 0.37, 1.1, -0.8])
@pytest.mark.parametrize(("jump", "stepped"), [(0, []), (1, [0])])
def test_the_foot_of_a_steep_wall_is_no_step(foot, jump, stepped):
    model = fl.Custom(lambda v: log_expit(1e4 * (foot - v[0])) - v[0] ** 2 / 2 - jump * (v[0] > foot), [0])
    assert stepped_coordinates(model.target(), np.zeros(1), np.ones(1), 1e-15).tolist() == stepped


def test_a_mode_at_kinks_with_collinear_columns_has_a_short_warm_up(rng):
    t = np.linspace(0, 1, 300)
    hinges = np.maximum(t[:, None] - np.linspace(0, 0.8, 10), 0)
    y = hinges[:, 4] + 0.02 * rng.normal(size=300)
    model = fl.Custom(lambda v: -np.sum((y - hinges @ v) ** 2) / 8e-4 - 10 * np.abs(v).sum(), np.ones(10))
    post = fl.fit(model, method="mcmc", rng=0)
    assert post.laplace is None
    assert post.draws.warmup_evaluations < 40_000
