"""Which way a function is run, when that changes, and what the user is told of it."""

import pickle
import subprocess
import sys

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import fastlap as fl
from fastlap.custom import bridge, routes
from fastlap.custom.recording.record import Record
from fastlap.engine import progress
from support.routes import InPython, route_of

CALLS = {
    "fit": lambda model: fl.fit(model.at(1), rng=0),
    "unchecked": lambda model: fl.fit(model.at(1), method="laplace"),
    "laplace": lambda model: fl.laplace(model.at(1)),
    "sample": lambda model: fl.sample(model.at(1), init=[1, 1], draws=100, rng=0),
    "fit with a Hyper": lambda model: fl.fit(model, rng=0),
    "empirical_bayes": lambda model: fl.empirical_bayes(model, draws=100, rng=0),
}


def shrunk(v, scale, y):
    return -np.sum((y - v) ** 2 + (v / scale) ** 2) / 2 - len(v) * np.log(scale)


def with_hyper(logp=shrunk, **options):
    return fl.Custom(logp, [0, 0], args=(fl.Hyper(0.5, 5), np.array([1.0, -3])), **options)


@pytest.fixture
def records(monkeypatch):
    """Every record that has been made."""
    made = []
    monkeypatch.setattr(routes, "Record", lambda *args: (made.append(Record(*args)), made[-1])[1])
    return made


@pytest.mark.parametrize("call", CALLS)
def test_each_public_call_records_once(call, records):
    model = with_hyper()
    assert not records
    for count in (1, 2):
        result = CALLS[call](model)
        str(result), pickle.loads(pickle.dumps(result))
        assert len(records) == count


def test_results_keep_the_users_own_model(records):
    model = with_hyper()
    assert fl.empirical_bayes(model, draws=100, rng=0).model is model
    post = fl.fit(fixed := model.at(1), rng=0)
    assert post.model is post.laplace.model is fixed
    fl.accuracy(post.laplace, draws=100)
    assert len(records) == 3


def test_a_recorded_fit_never_imports_numba():
    code = (
        "import sys, numpy as np, fastlap as fl\n"
        "model = fl.fit(fl.Custom(lambda v: 3 * v[0] - np.exp(v[0]), [0]), rng=0).model\n"
        "model.logp([0]), model.hessian([0])\n"
        "print(model.compiled, 'numba' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "True False\n"


TABLE = {"centre": 1.0}


def with_memory(v):
    memoryview(v)
    return -v @ v


def with_scipy(v):
    return with_memory(v) + stats.norm.logpdf(v[0])


def through_a_helper(v):
    return with_scipy(v)


@pytest.mark.parametrize(
    ("logp", "args", "reason"),
    [
        (through_a_helper, (), "`stats.norm`"),
        (lambda v: with_memory(v) + special.gammaln(2 + v[0] ** 2), (), "`special.gammaln`"),
        (lambda v: with_memory(v - TABLE["centre"]), (), "`TABLE`"),
        (lambda v, table: with_memory(v - table["centre"]), (TABLE,), "args holds a dict"),
        (InPython(np.sum), (), "only plain functions"),
    ],
)
def test_numba_is_not_tried_where_it_must_fail(logp, args, reason, monkeypatch):
    monkeypatch.setattr(bridge, "translate", None)
    assert reason in fl.Custom(logp, [0], args=args).notes()[1]


def test_a_name_that_is_only_an_attribute_does_not_rule_numba_out(without_record):
    logp = eval("lambda v: -v.size * v[0] ** 2", {"size": {}})
    assert route_of(fl.Custom(logp, [0])) == "numba"


def test_a_jitted_function_goes_to_numba_first(records):
    assert route_of(fl.Custom(numba.njit(lambda v: -(v[0] ** 2)), [0])) == "numba"
    assert not records


def staircase(v):
    """A standard normal, by a loop that takes another path for every hundredth of v."""
    steps = 0
    while steps < 1000 and steps / 100 < abs(v[0]):
        steps += 1
    return -(v[0] ** 2) / 2


def test_a_run_that_meets_too_many_paths_is_repeated_by_numba():
    model = fl.Custom(staircase, [0])
    assert route_of(model) == "record"
    first, second = (fl.sample(model, rng=0, threads=threads) for threads in (2, 1))
    assert route_of(model) == "numba"
    assert "Compiled by Numba. It could not be recorded" in str(first)
    assert_array_equal(first.values, second.values)
    assert abs(first.sd[0] - 1) < 4 * first.mcse_sd[0]


class Deceiver:
    """Its record is of another function than Python runs, though the two agree up to `edge`."""

    def __init__(self, edge):
        self.edge = edge

    def __call__(self, v):
        value = -((v[0] - 100) ** 2) / 2
        return value - np.maximum(v[0] - self.edge, 0) ** 2 if repr(v).startswith("array") else value


def test_a_record_is_held_to_python_at_the_mode():
    model = fl.Custom(Deceiver(97), [0])
    assert model.compiled
    assert model.grad([100]) == pytest.approx(-6)
    assert model.compiled
    assert fl.laplace(model).mode == pytest.approx(98)
    assert not model.compiled


@pytest.mark.parametrize("call", [fl.fit, fl.sample])
def test_a_record_is_held_to_python_at_the_extreme_draws(call):
    assert "where Python gives" in str(call(fl.Custom(Deceiver(102.5), [0]), rng=0))


def test_a_record_is_held_to_python_at_a_simulations_truth():
    def first_order_bias(edge):
        lap = fl.laplace(fl.Custom(Deceiver(edge), [0], prior=fl.priors.Normal(10)))
        return fl.theory.expansions(lap, truth=[120]).first_order_bias

    # The prior's slope of -1.2 at the truth, over the curvature there, which is greater by 2 beyond the edge.
    assert_allclose([first_order_bias(200), first_order_bias(110)], [[-1.2 / 1.01], [-1.2 / 3.01]], rtol=1e-5)


@pytest.mark.parametrize("size", [1, 1e-7])
def test_random_numbers_are_never_frozen(size):
    """The noise vanishes at x0, and the smaller one is within every tolerance."""
    noise = iter(np.random.default_rng(0).normal(size=10**6))
    model = fl.Custom(lambda v: -((v[0] - 3) ** 2) + size * next(noise) * v[0], [0])
    fl.sample(model, method="rw", init=[3], cov=[[1]], draws=100, warmup=100, rng=0)
    assert not model.compiled


@pytest.mark.parametrize(("rounds", "most"), [(1, 20), (5000, 8)])
def test_a_slow_function_is_called_only_a_few_times(rounds, most):
    def logp(v):
        total = 0.0
        for i in range(rounds):
            total -= (v[0] - i % 3) ** 2
        return total

    calls = []
    model = fl.Custom(logp, [0.1])
    sys.setprofile(lambda frame, event, _: calls.append(event == "call" and frame.f_code is logp.__code__))
    try:
        fl.fit(model, rng=0, threads=1)
    finally:
        sys.setprofile(None)
    assert 3 <= sum(calls) <= most


def test_derivatives_are_exact_where_there_is_a_record():
    """Differences of a value that is offset by 1e12 would keep three digits."""
    model = fl.Custom(lambda v, h: 1e12 + np.sin(h * v[0]), [0], args=(fl.Hyper(0, 2),))
    assert_allclose(model.grad([0.3, 0]), [np.cos(0.3), 0.15 * np.cos(0.3)], rtol=1e-13)
    fixed = fl.Custom(lambda v: np.sin(v[0]) * v[1], [0, 0])
    assert_allclose(fixed.hessian([0.3, 2]), [[-2 * np.sin(0.3), np.cos(0.3)], [np.cos(0.3), 0]], atol=1e-7)


def test_a_wrong_gradient_is_refused_though_a_record_would_not_need_it():
    with pytest.raises(ValueError, match="grad is wrong"):
        with_hyper(grad=lambda v, scale, y: y - v)
    assert route_of(with_hyper(grad=lambda v, scale, y: y - v - v / scale**2)) == "record"


def test_a_result_is_not_examined_with_other_data(on_route):
    y = np.zeros(3)
    lap = fl.laplace(fl.Custom(on_route(lambda v: -np.sum((y - v[0]) ** 2)), [1], prior=fl.priors.Normal(1)))
    assert fl.accuracy(lap, draws=100, rng=0).tv < 1e-6
    y[0] = 1
    for call in (fl.accuracy, fl.theory.bvm):
        with pytest.raises(ValueError, match="has changed since this result was fitted"):
            call(lap)


def test_a_long_run_names_the_line_that_keeps_it_in_python(capsys, monkeypatch):
    model = fl.Custom(with_scipy, [0])
    monkeypatch.setattr(progress, "LONG_RUN_SECONDS", 1e9)
    post = fl.fit(model, method="laplace")
    assert not capsys.readouterr().err
    assert "`memoryview(v)`" in str(post)
    monkeypatch.setattr(progress, "LONG_RUN_SECONDS", 0)
    fl.laplace(model)
    shown = capsys.readouterr().err
    assert shown.index("with_scipy runs in Python") < shown.index("`memoryview(v)`") < shown.index("Finding the mode")
