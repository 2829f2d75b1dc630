"""A branch that is taken for each observation is recorded with both its arms, on one path."""

import linecache
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastlap as fl
from support.recording import assert_replays, recorded

Y = np.random.default_rng(0).normal(size=40)
START = np.array([0.1, 0.8])
POINTS = START + np.random.default_rng(1).uniform(-0.7, 0.7, (12, 2))


def huber(v):
    r, total = (Y - v[0]) / v[1], 0
    for i in range(len(Y)):
        if abs(r[i]) > 1:
            total -= abs(r[i]) - 0.5
        else:
            total -= r[i] ** 2 / 2
    return total


def three_pieces(v):
    total = 0.0
    for i, y in enumerate(Y):
        if i % 5 == 0:
            mean, sd = 0, 1
        elif y < v[0] - 1 or (i % 2 and not y < v[1]):
            slope = 2 * v[1]
            mean, sd = slope * y, 2
        elif -v[1] < y <= v[0]:
            mean, sd = v[0], v[1]
        else:
            mean, sd = -v[0], 3
        total += stats.norm.logpdf(y, mean, sd)
    return total


def loss(r):
    if abs(r) < 0.5:
        return r * r
    excess = abs(r) - 0.5
    if excess > 1:
        return 1.25 + math.log(excess)
    return 0.25 + excess


def early_returns(v):
    return -sum(loss((y - v[0]) / v[1]) for y in Y)


def expression(v):
    return np.sum([math.log(r) * v[1] if r > 0 else math.sqrt(-r) for r in Y - v[0]])


def entries(v):
    terms, sides = np.empty(len(Y)), [0, 0]
    for i, y in enumerate(Y):
        if y > v[0]:
            terms[i] = np.log(y - v[0])
            if y > v[1]:
                terms[i] *= v[1]
        else:
            terms[i] = y * v[1]
            sides[i % 2] += v[0]
    return terms.sum() + sides[0] * sides[1]


def appends(v):
    states = [0.0]
    for y in Y:
        if states[-1] + y > v[0]:
            states.append(0.5 * v[1] * states[-1] + y)
        else:
            states.append(y - v[0])
    return -np.sum(np.square(states))


def skips(v):
    total = count = 0
    for y in Y:
        if y < v[0]:
            total += v[1]
            continue
        count += 1
        total -= loss(y * v[1])
    return total / count


class Threshold:
    def __init__(self):
        self.__scale = 2.0

    def __call__(self, v):
        def term(y):
            return self.__scale * v[1] * y if y > v[0] else v[0]

        return sum(map(term, Y))


@pytest.mark.parametrize(
    "function", [huber, three_pieces, early_returns, expression, entries, appends, skips, Threshold()]
)
def test_one_path_holds_everywhere(function):
    assert_replays(function, START, spread=1e-4, step=1e-6, gradient_rtol=1e-5)
    record = recorded(function, START)
    assert_allclose(record.target().values(POINTS), list(map(function, POINTS)), rtol=1e-11)
    assert len(record.programs) == 1


def uneven_appends(v):
    kept = [1.0]
    for y in Y:
        if y > v[0] - 0.7 - 10 * (v[1] > 0.7):
            kept.append(y)
    return v[1] * np.mean(kept)


def changes_an_alias(v):
    state = np.zeros(2)
    alias = state
    for y in Y:
        if y > 10 * (v[0] - 0.5):
            alias += v * y
    return state.sum()


def helper_with_an_effect(v):
    seen = []

    def noted(y):
        seen.append(y)
        return y * v[1]

    return sum(noted(y) if y > 10 * (v[0] - 0.5) else 0 for y in Y) + len(seen)


def catches(v):
    total = 0.0
    for i, y in enumerate(Y):
        try:
            total += v[1] if y < v[0] else v[0] * (1 / (i % 3))
        except ZeroDivisionError:
            total -= 1
    return total


def keeps_none(v):
    first = None
    for y in Y:
        if y < v[0]:
            first = y
    return v[1] if first is None else first * v[1]


@pytest.mark.parametrize("function", [uneven_appends, changes_an_alias, helper_with_an_effect, catches, keeps_none])
def test_arms_that_cannot_both_run_stay_branches(function):
    record = recorded(function, START)
    assert_allclose(record.target().values(POINTS), list(map(function, POINTS)), rtol=1e-11)
    assert len(record.programs) > 1


def test_a_check_in_an_arm_still_raises_where_that_arm_is_taken():
    def logp(v):
        return sum(math.log(v[1] - y) if y < v[0] else 0.0 for y in Y)

    with pytest.raises(ValueError, match="domain"):
        recorded(logp, START).target()(np.array([1.0, 0.0]), 0)


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_notebooks_cell_is_used_only_if_it_is_the_functions_source(monkeypatch, is_edited):
    source = "def logp(v):\n    return np.sum([v[1] + y if y > 9 * v[0] - 5 else v[1] - y for y in Y])\n"
    name, namespace = f"<cell {is_edited}>", {"np": np, "Y": Y, "__name__": "__main__"}
    exec(compile(source, name, "exec"), namespace)
    text = (source.replace("v[1] - y", "v[1] * y") if is_edited else source) + "import numpy as np\n"
    monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(keepends=True), name))
    record = recorded(namespace["logp"], START)
    assert_allclose(record.target().values(POINTS), list(map(namespace["logp"], POINTS)), rtol=1e-11)
    assert (len(record.programs) > 1) == is_edited


def test_a_huber_loss_is_fitted_from_its_record():
    model = fl.Custom(lambda v: huber([v[0], 1.0]), [0.0])
    posterior, grid = fl.fit(model, rng=0), np.linspace(-1.5, 1.5, 301)
    weights = np.exp([huber([location, 1.0]) for location in grid])
    assert "Compiled from a record" in str(posterior)
    assert abs(posterior.mean[0] - np.average(grid, weights=weights)) < 0.1 * posterior.sd[0]
