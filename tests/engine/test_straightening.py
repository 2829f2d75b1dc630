"""Importance sampling in coordinates that move with one parameter."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastlap as fl
from benchmarks.funnels import Hierarchy
from benchmarks.promise import problems
from fastlap.engine.importance.straightening import straightened
from fastlap.engine.laplace.local_gaussian import LocalGaussian
from support.promise import assert_errors_keep_promise


def straightened_target(model):
    mode = LocalGaussian.of(fl.laplace(model))
    return straightened(model.target(), model.traits.relative_error, mode, model.coordinates.bounds)


def test_the_jacobian_is_that_of_the_map(rng):
    """Some of these points lie past the last knots and nodes."""
    target = straightened_target(Hierarchy(np.array([3.0, -1, 0.5]), np.ones(3), centred=False).model())
    step = 1e-7 * np.eye(target.dim)
    for scores in 4 * rng.normal(size=(30, target.dim)):
        jacobian = (target.points_at(scores + step)[0] - target.points_at(scores - step)[0]) / 2e-7
        assert target.points_at(scores[None])[1][0] == pytest.approx(np.linalg.slogdet(jacobian)[1], abs=1e-4)


def test_a_non_centred_hierarchy_needs_no_chains():
    problem = Hierarchy(1.2 * stats.norm.ppf((np.arange(10) + 0.5) / 10), np.ones(10), centred=False)
    posteriors = [fl.fit(problem.model(), rng=seed) for seed in range(10)]
    assert {post.method for post in posteriors} == {"importance"}
    exact = problem.exact()
    assert_errors_keep_promise(np.array([exact.error(post) for post in posteriors]))


def test_the_evidence_of_a_funnel():
    post = fl.fit(fl.Custom(problems.funnel, np.ones(10), args=(1.0,)), rng=0)
    assert post.log_evidence == pytest.approx(5 * np.log(2 * np.pi), abs=0.03)
    assert_allclose(post.sd, [1] + 9 * [np.exp(1 / 4)], rtol=0.1)


@pytest.mark.parametrize(("log_floor", "is_straightened"), [(-np.inf, True), (-20, False)])
def test_a_faint_level_tail_is_not_straightened(log_floor, is_straightened):
    def logp(v):
        t = np.log(v[0])
        return np.logaddexp(-2 * t**2, log_floor - (t / 12) ** 8) - (v[1] ** 2 * v[0] + t) / 2

    target = straightened_target(fl.Custom(logp, [1, 1], bounds=[(0, None), None]))
    assert (target is not None) == is_straightened
