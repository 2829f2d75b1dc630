"""An exception at an absurd point is a density of zero. One where the posterior has mass reaches the user."""

import contextlib
import math
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastlap as fl
from fastlap.custom import exceptions
from fastlap.custom.exceptions import ExceptionLog
from support.routes import InPython, route_of


class Refused(Exception):
    pass


def walled(v, wall):
    """A standard normal, which raises beyond the wall in its first coordinate."""
    if v[0] > wall:
        raise Refused("too far")
    return -0.5 * np.sum(v * v)


def point_in(error):
    (note,) = error.__notes__
    return np.array(re.search(r"at \[(.*?)\]", note)[1].split(","), dtype=float)


def counted(function, calls):
    return InPython(lambda *args: (calls.append(None), function(*args))[1])


CALLS = {
    "fit": lambda model: fl.fit(model, rng=0),
    "mcmc": lambda model: fl.fit(model, method="mcmc", rng=0),
    "rw": lambda model: fl.sample(model, method="rw", rng=0),
    "nuts": lambda model: fl.sample(model, method="nuts", draws=300, rng=0),
    "accuracy": lambda model: fl.accuracy(fl.laplace(model), draws=2000, rng=0),
}


@pytest.mark.parametrize("call", CALLS)
def test_an_exception_where_there_is_mass_reaches_the_caller_with_its_point(call, on_route):
    model = fl.Custom(on_route(walled), [0, 0], args=(2.0,))
    assert route_of(model) == on_route.name
    with pytest.raises(Refused, match="too far") as caught:
        CALLS[call](model)
    assert 2 < point_in(caught.value)[0] < 2.2


@pytest.mark.parametrize("oblique", [False, True])
@pytest.mark.parametrize(("wall", "matters"), [(2.0, True), (9.0, False)])
def test_many_dimensions_neither_hide_a_wall_nor_bring_it_near(wall, matters, oblique):
    """In 200 dimensions the mode is nearer than any draw to a point, and 9 sds along one axis is higher than any."""
    normal = np.full(200, 200**-0.5) if oblique else np.eye(200)[0]

    def logp(v):
        if v @ normal > wall:
            raise Refused
        return -(v @ v) / 2

    with pytest.raises(Refused) if matters else contextlib.nullcontext():
        post = fl.fit(fl.Custom(logp, np.zeros(200)), rng=0)
        assert "logp raised Refused" in str(post)


def test_an_exception_in_the_tails_costs_no_rung(on_route):
    post = fl.fit(fl.Custom(on_route(walled), [0.3, 0], args=(8.0,)), rng=0)
    assert post.method == "checked_laplace"
    assert "Far from the posterior logp raised Refused" in str(post)
    assert fl.accuracy(post.laplace, draws=2000, rng=0).tv < 1e-5


def nearly_straight(v):
    """Its mode is at zero. From 30 it is so straight that Newton's first step is thousands long."""
    if v[0] < -50:
        raise Refused("absurd")
    return -np.sqrt(1 + v[0] ** 2)


def test_an_exception_in_a_line_search_is_passed_over(on_route):
    lap = fl.laplace(fl.Custom(on_route(nearly_straight), [30]))
    assert_allclose([lap.mode[0], lap.precision[0, 0]], [0, 1], atol=1e-5)


def test_an_exception_in_warm_up_is_passed_over_on_any_threads():
    model = fl.Custom(walled, [0], args=(9.0,))
    one, two = (fl.sample(model, method="rw", cov=[[1e4]], init=[0], rng=0, threads=threads) for threads in (1, 2))
    assert "logp raised Refused" in str(one)
    assert str(one) == str(two)
    assert_array_equal(one.values, two.values)
    assert abs(one.sd[0] - 1) < 4 * one.mcse_sd[0]


def test_the_log_is_bounded_and_the_same_in_any_order(monkeypatch, rng):
    monkeypatch.setattr(exceptions, "MOST_LOGGED", 10)
    python, points, kept = fl.Custom(InPython(walled), [0], args=(1,)).target(), 2 + rng.random((100, 1)), []
    for order in (points, points[::-1]):
        log = ExceptionLog(python, np.zeros(1))
        for point in order:
            log.add(Refused(), point, 0)
        kept.append(log.points(*log.kinds))
    assert kept[0].shape == (10, 1)
    assert_array_equal(*kept)


def test_a_density_that_has_died_away_before_the_edge():
    """math.log raises at a negative sd, ten sds from the mode."""

    def logp(v):
        return -50 * math.log(v[0]) - 25 / v[0] ** 2

    post = fl.fit(fl.Custom(InPython(logp), [3]), rng=0)
    assert "logp raised ValueError" in str(post)
    assert abs(post.mean[0] - 5 * math.exp(math.lgamma(24) - math.lgamma(24.5))) < 0.1 * post.sd[0]


@pytest.mark.parametrize("wall", [2.0, 9.0])
def test_exceptions_with_hypers(wall):
    def logp(v, centre):
        return walled(v - 1, wall) - (v[0] - centre) ** 2 / 200

    model = fl.Custom(logp, [0], args=(fl.Hyper(-1, 1),), prior=fl.priors.Normal(fl.Hyper(10, 20)))
    for call in (fl.fit, fl.empirical_bayes):
        with pytest.raises(Refused) if wall == 2 else contextlib.nullcontext():
            call(model, rng=0)


def test_an_exception_from_the_gradient_alone():
    def grad(v):
        return -v if v[0] < 1.5 else v[5]

    with pytest.raises(IndexError, match=r"grad raised IndexError at \[1\.5"):
        fl.sample(fl.Custom(InPython(lambda v: -v @ v / 2), [0], grad=grad), rng=0)


@pytest.mark.parametrize(("x0", "wall"), [(0, 1), (-3, -2)], ids=["past the mode", "before the mode"])
def test_a_plain_bug_costs_no_long_run(x0, wall):
    calls = []
    with pytest.raises(Refused):
        fl.sample(fl.Custom(counted(walled, calls), [x0], args=(wall,)), method="rw", draws=10**6, rng=0)
    assert len(calls) < 10_000


@pytest.mark.parametrize("call", [fl.laplace, fl.fit, fl.sample])
def test_a_function_that_runs_only_at_x0(call):
    with pytest.raises(NameError, match="misspelt"):
        call(fl.Custom(InPython(lambda v: 0.0 if v[0] == 1 else eval("misspelt")), [1]))


@pytest.mark.parametrize("fails", [lambda count: count == 300, lambda count: count >= 300], ids=["once", "for good"])
def test_an_exception_that_is_not_the_points_fault_ends_the_run_at_once(fails):
    calls = []

    def logp(v):
        if fails(len(calls)):
            raise TimeoutError
        return -v @ v

    with pytest.raises(TimeoutError):
        fl.fit(fl.Custom(counted(logp, calls), [0]), rng=0)
    assert len(calls) < 305


def test_a_refusal_for_another_cause_mentions_the_exception():
    def logp(v):
        if v[1] > 1e20:
            raise Refused("too far")
        return -(v[0] ** 2) - np.log(v[1])

    model = fl.Custom(InPython(logp), [0, 1], bounds=[None, (0, None)])
    with pytest.raises(fl.InferenceError, match=r"(?s)improper.*logp raised Refused at .*too far"):
        fl.fit(model, rng=0)


def test_a_point_that_the_user_chose_is_never_passed_over(on_route):
    model = fl.Custom(on_route(walled), [0], args=(9.0,))
    for call in (model.logp, model.grad, lambda v: fl.sample(model, init=v)):
        with pytest.raises(Refused):
            call([20])


def test_a_bad_index_raises_though_compiled(without_record):
    model = fl.Custom(lambda v, table: -0.5 * v[0] ** 2 + table[int(abs(v[0]))], [0], args=np.zeros(2))
    assert model.compiled
    with pytest.raises(IndexError):
        fl.sample(model, rng=0)


@pytest.mark.parametrize("name", ["python", "numba"])
def test_a_hessian_that_fails_beside_a_hyper(name, without_record):
    def hess(v, scale):
        return -1 - 1 / scale**2 if scale < 3 else walled(np.ones(1), 0)

    wrap = InPython if name == "python" else lambda function: function
    logp, grad = lambda v, s: -(1 + s**-2) * v[0] ** 2 / 2 - np.log(s), lambda v, s: -(1 + s**-2) * v
    model = fl.Custom(wrap(logp), [0], grad=grad, hess=hess, args=(fl.Hyper(0.5, 4),))
    assert route_of(model) == name
    assert fl.fit(model, rng=0).names[-1] == "args[0]"
