"""Bounds that a function has without declaring them."""

import numpy as np
import pytest
from scipy import special, stats

import fastlap as fl
from fastlap.engine.fit import LADDERS, importance_inside_walls, importance_sampling, population_sampling
from fastlap.engine.laplace.mode_search import modes_of
from fastlap.engine.laplace.walls import inside_walls
from support.routes import InPython


def assert_keeps_promise(post, means, sds):
    assert np.all(np.abs(post.mean - means) < 0.1 * sds)
    assert np.all(np.abs(post.sd / sds - 1) < 0.1)


@pytest.mark.parametrize("wrap", [lambda function: function, InPython], ids=["record", "python"])
@pytest.mark.parametrize("rung", [population_sampling, importance_inside_walls])
def test_a_mode_on_a_wall_needs_no_chains_and_has_an_evidence(rung, wrap, monkeypatch):
    monkeypatch.setitem(LADDERS, "auto", [importance_sampling, rung])

    def logp(v):
        return -2 * v[0] - (v[1] - 1.2) ** 2 / 0.5 - v[2] ** 2 / 2 if v[0] > 0 and -1 < v[1] < 1 else -np.inf

    post = fl.fit(fl.Custom(wrap(logp), [1, 0, 0]), rng=0)
    cut = stats.truncnorm(-4.4, -0.4, loc=1.2, scale=0.5)
    assert post.method == "importance"
    assert ("undeclared bounds" in post.diagnostics) == (rung is importance_inside_walls)
    assert_keeps_promise(post, [0.5, cut.mean(), 0], np.array([0.5, cut.std(), 1]))
    mass = 0.5 * np.pi * (stats.norm.cdf(-0.4) - stats.norm.cdf(-4.4))
    assert post.log_evidence == pytest.approx(np.log(mass), abs=0.05)


def test_a_curved_ridge_that_runs_into_two_walls():
    def log_density(a, b):
        return -(((b - 2 * a**2) / 0.05) ** 2) / 2 - ((a - 0.4) / 0.6) ** 2 / 2

    post = fl.fit(fl.Custom(lambda v: log_density(*v) if 0 < v[0] < 1 and 0 < v[1] < 1 else -np.inf, [0.5, 0.5]), rng=0)
    grid = np.array(np.meshgrid(*[np.arange(0.001, 1, 0.002)] * 2)).reshape(2, -1)
    mass = special.softmax(log_density(*grid))
    assert_keeps_promise(post, grid @ mass, np.sqrt(grid**2 @ mass - (grid @ mass) ** 2))


@pytest.mark.parametrize(
    "is_inside",
    [lambda a, b: a < b, lambda a, b: a + b < 0.5, lambda a, b: a < 0.5 or b > 1, lambda a, b: a < 0.5 or a > 2],
    ids=["ordered", "oblique", "a corner", "a gap"],
)
def test_an_edge_with_mass_beyond_it_is_no_bound(is_inside, rng):
    model = fl.Custom(lambda v: -v @ v / 2 if is_inside(*v) else -np.inf, [-1, 0]).prepared()
    assert inside_walls(model, modes_of(model, rng, 1), rng) is None


def test_the_far_walls_of_a_box_are_found_with_the_near_one(rng):
    """The ridge runs into those of v[1] and v[2], though each alone can move only a thousandth of the way."""

    def logp(v):
        return -v[0] - ((v[1] - v[2]) / 1e-3) ** 2 / 2 if v[0] > 0 and abs(v[1]) < 1 and abs(v[2]) < 1 else -np.inf

    model = fl.Custom(logp, [1, 0, 0]).prepared()
    corners = np.array([[-50.0, -50, -50], [0, 50, 50]])
    inside_walls(model, modes_of(model, rng, 1), rng).to_user_scale(corners)
    assert corners[0] == pytest.approx([0, -1, -1], abs=1e-9)
    assert corners[1, 1:] == pytest.approx([1, 1])
