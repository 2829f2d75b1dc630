"""A missed funnel is never called checked."""

import numpy as np
import pytest
from scipy import stats

import fastlap as fl
from benchmarks.funnels import Hierarchy
from fastlap.engine import exploration
from fastlap.engine.importance.sampler import ImportanceSampler
from fastlap.engine.mcmc import precise_run
from fastlap.engine.mcmc.funnels import Funnels
from fastlap.engine.results.answers import Weighted
from support.promise import assert_errors_keep_promise


def evenly_spread(size, spread, **options):
    return Hierarchy(spread * stats.norm.ppf((np.arange(size) + 0.5) / size), np.ones(size), **options)


@pytest.fixture
def without_new_coordinates(monkeypatch):
    monkeypatch.setattr(exploration, "hierarchy_of", lambda *_: None)


def errors(problem, seeds, **options):
    """Of the runs that are answered. The others must name the scale and the cure."""
    model, exact, found, refusals = problem.model(), problem.exact(), [], []
    for seed in range(seeds):
        try:
            found.append(exact.error(fl.fit(model, rng=seed, threads=1, progress=False, **options)))
        except fl.InferenceError as refusal:
            refusals.append(str(refusal))
    assert all("funnel" in text and "tau" in text and "non-centred" in text for text in refusals)
    return np.array(found)


@pytest.mark.parametrize(
    ("problem", "method"),
    [
        (evenly_spread(30, 1.38), "auto"),
        (evenly_spread(10, 1.9, prior=0, form=1), "mcmc"),
    ],
)
@pytest.mark.usefixtures("without_new_coordinates")
def test_a_neck_is_refused_or_answered_rightly(problem, method):
    found = errors(problem, 2, method=method)
    assert_errors_keep_promise(np.append(found, np.zeros(2 - len(found))))  # a refusal is no miss


@pytest.mark.parametrize(
    "problem", [evenly_spread(30, 2.5), evenly_spread(10, 4, prior=0, form=2), evenly_spread(30, 1.38, centred=False)]
)
def test_strong_data_and_non_centred_forms_are_answered(problem):
    found = errors(problem, 4)
    assert len(found) == 4
    assert_errors_keep_promise(found)


def neal(v, power):
    return -(v[0] ** 2) / 2 - np.sum(np.abs(v[1:] * np.exp(v[0])) ** power) + (len(v) - 1) * v[0]


@pytest.mark.parametrize(("dim", "power"), [(2, 2.0), (40, 2.0), (8, 1.0)])
def test_the_missed_mass_is_measured(dim, power, rng):
    """The neck is at the high end of a standard normal, as that of a log precision is. A power of 1 gives kinks."""
    scale = rng.normal(size=(20_000, 1))
    draws = np.hstack([scale, np.exp(-scale) * stats.gennorm(power).rvs((20_000, dim - 1), rng)])
    model = fl.Custom(neal, np.ones(dim), args=(power,))
    assert Funnels(model, draws, 1).missed_neck() is None
    neck = Funnels(model, draws[draws[:, 0] < 1.6], 1).missed_neck()
    assert (neck.name, neck.side) == ("v[0]", "above")
    assert neck.mass == pytest.approx(stats.norm.sf(neck.edge), rel=0.15)


def test_importance_draws_that_miss_a_neck_are_not_returned(monkeypatch, rng):
    scale = stats.truncnorm(-np.inf, 1.5).rvs((8000, 1), rng)
    draws = np.hstack([scale, np.exp(-scale / 2) * rng.normal(size=(8000, 1))])
    monkeypatch.setattr(
        ImportanceSampler, "answer", lambda _: Weighted(draws, np.full(8000, 1 / 8000), 0.5, None, None)
    )
    model = fl.Custom(lambda v: (v[0] - v[0] ** 2 - v[1] ** 2 * np.exp(v[0])) / 2, [0, 0])
    post = fl.fit(model, rng=0, progress=False)
    assert "the importance draws miss the neck of a funnel in v[0]" in post.diagnostics
    assert post.interval()[0, 1] == pytest.approx(stats.norm.ppf(0.975), abs=0.2)


def test_a_funnel_that_cannot_be_removed_is_refused_by_name(monkeypatch):
    """Its effects gather on a circle, and no linear function of them vanishes in the neck."""

    def logp(v):
        radii = np.hypot(v[1:5], v[5:])
        return -((v[0] / 3) ** 2 + np.sum((radii - 1) ** 2) * np.exp(-v[0]) + np.sum(radii**2)) / 2 - 2 * v[0]

    monkeypatch.setattr(precise_run, "MAX_EVALUATIONS", 200_000)
    with pytest.raises(fl.InferenceError, match=r"funnel.*non-centred form.*set by v\[0\]"):
        fl.fit(fl.Custom(logp, np.ones(9)), rng=0, progress=False)
