"""Recorded solutions of differential equations, against SciPy's and against closed forms."""

import math
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import RK23, ODEintWarning, odeint, solve_ivp

from fastlap.custom.recording.record import NotRecordable
from support.recording import assert_replays, differenced, recorded

TIMES = np.linspace(0, 6, 13)
START = [1.1, 0.4, 0.9, 0.3, 2.0, 1.5]
TIGHT = {"rtol": 1e-11, "atol": 1e-12}


def predation(t, y, a, b, c, d):
    return [(a - b * y[1]) * y[0], (d * y[0] - c) * y[1]]


def by_odeint(slope, y0=None, times=TIMES, **options):
    """A function of v that solves dy/dt = slope(t, y, v), by default from the last two entries of v."""
    return lambda v: odeint(lambda y, t: slope(t, y, v), v[4:] if y0 is None else y0, times, **TIGHT | options)


def by_solve_ivp(read, span=(0, 6), **options):
    options = TIGHT | {"method": "DOP853"} | options
    return lambda v: read(solve_ivp(predation, span, v[4:], args=tuple(v[:4]), **options))


def filled_in(t, y, v):
    slopes = np.zeros(2)
    slopes[0] = -v[0] * y[0]
    slopes[1] += v[0] * y[0] - np.exp(v[1]) * y[1]
    return slopes


def chain(t, y, v):
    return v[0] * np.concatenate([[np.sin(t)], y[:-1]]) - v[1] * y * np.sum(y**2)


def lockdown(t, y, v):
    rate = v[0] if t < 2.2 else v[1] if t <= 4 else 0.1
    return -rate * y[0], rate * y[0] - v[2] * y[1]


def moving_lockdown(t, y, v):
    return -(v[0] if t < 2 * v[2] else v[1]) * y


def infusions(t, y, v):
    rate = 0.0
    for start in [0.2, 1.1, 1.9, 3.3, 4.1, 4.6, 5.2]:
        if start <= t < start + 0.3:
            rate += v[1]
    return [rate - v[0] * y[0], y[0] - y[1]]


DAILY = np.array([1.0, 0.2, 0.7, 1.4, 0.1, 0.6, 0.9, 0.9])
BY_DAY = dict(enumerate(DAILY.tolist()))  # which takes a branch for each key


def dose_by_dose(v):
    state, rows = np.zeros(2), []
    for dose in [1.0, 0.5, 2.0]:
        state[0] += dose * v[2]
        path = odeint(filled_in, state, TIMES[:4], args=(v,), tfirst=True, **TIGHT)
        state = path[-1].copy()
        rows.append(path[:, 1])
    return np.concatenate(rows)


def dense_outputs_of_a_loop(v):
    solutions = []
    for rate in v[:3]:
        solutions.append(solve_ivp(lambda t, y: -rate * y, (0, 2), [1.0], "DOP853", None, True, **TIGHT))  # noqa: B023
    return np.array([solution.sol(1.3)[0] for solution in solutions])


def with_message(v):
    states, information = odeint(predation, v[4:], TIMES, tuple(v[:4]), full_output=True, tfirst=True, **TIGHT)
    return states if information["message"] == "Integration successful." else -np.inf


CASES = {
    "args": lambda v: odeint(predation, v[4:], TIMES, args=tuple(v[:4]), tfirst=True, **TIGHT),
    "closure": by_odeint(lambda t, y, v: predation(t, y, *v[:4])),
    "only the state varies": by_odeint(lambda t, y, v: predation(t, y, *START[:4])),
    "nothing varies": lambda v: v[0] * by_odeint(lambda t, y, v: predation(t, y, *START[:4]), [1, 2])(v),
    "a parameter that is read late": by_odeint(lambda t, y, v: -y if t < 3 else v[0] * y, [1, 2]),
    "filled in": by_odeint(filled_in, [1, 0]),
    "a number for a state": by_odeint(lambda t, y, v: v[0] * y[0] * (1 - y[0] / v[4]), 0.1),
    "slopes that are inputs or constants": by_odeint(lambda t, y, v: [v[0], y[0], 1, t], [0, 0, 0, 0]),
    "arrays, with forcing": lambda v: by_odeint(chain, np.linspace(0, 1, 11) * v[2])(v),
    "a matrix": by_odeint(lambda t, y, v: -(v[:4].reshape(2, 2) @ y)),
    "backwards, with repeats": by_odeint(filled_in, times=[2, 2, 1.5, 1, 1, 0, 0]),
    "one time": by_odeint(filled_in, times=[1.0]),
    "variable times": lambda v: by_odeint(chain, times=v[2] + v[3] * np.append(0, TIMES))(v),
    "options": by_odeint(filled_in, hmax=0.1, mxstep=900, h0=1e-3, atol=[1e-12, 1e-11], Dfun=lambda y, t: -np.eye(2)),
    "more steps than are kept": by_odeint(filled_in, hmax=0.01),
    "branches on the time": by_odeint(lockdown),
    "a switch at a variable time": by_odeint(moving_lockdown),
    "the same by where": by_odeint(lambda t, y, v: -np.where(t >= 2 * v[2], v[1], v[0]) * y),
    "many branches": by_odeint(infusions, hmax=0.1),
    "a table": by_odeint(lambda t, y, v: -v[0] * DAILY[int(t)] * y),
    "a dict": by_odeint(lambda t, y, v: -v[0] * BY_DAY[int(t)] * y),
    "a cycle": by_odeint(lambda t, y, v: -(v[0] if t % (2 * v[2]) < 1.2 else v[1]) * y, times=[0, 2.4, 5.1], hmax=0.5),
    "no steps at all": by_odeint(lambda t, y, v: y[::-1], times=[0, 1]),
    "a loop of doses": dose_by_dose,
    "full output": with_message,
    "rows": by_solve_ivp(lambda sol: sol.y[1] * sol.t, t_eval=TIMES),
    "the last column": by_solve_ivp(lambda sol: sol.y[:, -1] + sol.y[0][-1] + sol["y"].T[0] + sol.t[-1]),
    "success": by_solve_ivp(lambda sol: sol.y if sol.success and sol.status == 0 else -np.inf, t_eval=TIMES[2:-2]),
    "dense output": by_solve_ivp(lambda sol: sol.sol([3, 0, 5.5, 3, 6]) * sol.sol(2.0)[0], dense_output=True),
    "dense outputs of a loop": dense_outputs_of_a_loop,
    "step options": by_solve_ivp(lambda sol: sol.y, t_eval=TIMES, method="DOP853", first_step=0.01, max_step=0.5),
    "backward span": by_solve_ivp(lambda sol: sol.y, (6, 0), t_eval=TIMES[::-1], method="LSODA"),
    "variable span": lambda v: solve_ivp(filled_in, (v[2], 3 * v[0]), v[4:], "DOP853", args=(v,), **TIGHT).y[:, -1],
    "vectorized": lambda v: solve_ivp(lambda t, y: -v[0] * y[::-1, :], (0, 0.1), v[4:], vectorized=True, **TIGHT).y[
        :, -1
    ],
}


@pytest.mark.parametrize("name", CASES)
def test_a_solution_and_its_gradient_are_scipys(name):
    # SciPy's own error of about 1e-9 is divided by the step in the differences.
    assert_replays(CASES[name], START, rtol=1e-8, gradient_rtol=2e-5, step=2e-3)


@pytest.mark.parametrize("method", ["RK45", RK23, "DOP853"])
@pytest.mark.parametrize("span", [(0, 6), (6, 0)])
@pytest.mark.parametrize("slope", [lambda t, y, v: predation(t, y, *v[:4]), lockdown, chain])
def test_an_explicit_method_takes_scipys_steps_at_its_loose_default(method, span, slope):
    def function(v):
        sol = solve_ivp(slope, np.divide(span, 2 if slope is lockdown else 6), v[4:], method, None, True, args=(v,))
        return np.sum(sol.sol(TIMES / 5 - 0.1) ** 2) + sol.y[0, -1]

    start = np.multiply(START, [1, 1, 1, 1, 0.1, 0.1])
    target = recorded(function, start).target()
    for point in start * np.random.default_rng(0).uniform(0.7, 1.3, (4, 6)):
        assert target(point, 0)[0] == pytest.approx(function(point), rel=1e-9)


@pytest.mark.parametrize("method", ["RK45", "RK23", "DOP853"])
def test_the_gradient_is_that_of_the_discrete_solution(method):
    """With so loose a tolerance the steps are fixed, and the solution is far from the exact one."""
    options = {"t_eval": TIMES[1:] - 0.2, "first_step": 0.75, "max_step": 0.75, "rtol": 1e3, "method": method}
    assert_replays(by_solve_ivp(lambda sol: sol.y, **options), START, gradient_rtol=1e-8)


def test_a_switch_on_the_state_moves_with_the_parameters():
    def function(v):
        return odeint(lambda y, t: -v[0] * y if y[0] > v[2] else -v[1] * y, v[3], [0, 3])[1, 0]

    def exact(v):
        return v[2] * math.exp(-v[1] * (3 - math.log(v[3] / v[2]) / v[0]))

    start = np.array([1.0, 0.3, 0.7, 2.0])
    value, gradient = recorded(function, start).target()(start, 1)
    assert value == pytest.approx(exact(start), rel=1e-6)
    assert_allclose(gradient, differenced(exact, start, (5e-4, 1e-3)), rtol=1e-5)


def test_a_kink_in_the_state():
    """The step over a kink has an error of order h², but of order h in the gradient: the root of the tolerance."""

    def function(v):
        return odeint(lambda y, t: [-v[0], max(y[0], 0)], [v[1], 0], [0, 3], **TIGHT)[1, 1]

    start = np.array([1.1, 2.0])
    value, gradient = recorded(function, start).target()(start, 1)
    assert value == pytest.approx(2 / 1.1, rel=1e-8)
    assert_allclose(gradient, [-2 / 1.1**2, 2 / 1.1], rtol=30 * math.sqrt(TIGHT["rtol"]))


def compartments(v):
    return np.array([[-v[0], v[1], 0], [v[0], -v[1] - v[2], 0.1], [0, v[2], -0.3]])


@pytest.mark.parametrize("speed", [1, 1e2, 1e4, 1e6])
def test_linear_compartments_meet_the_tolerance_however_stiff(speed):
    def solved(v):
        rates = compartments([speed * v[0], speed * v[1], v[2]])
        return np.sum(odeint(lambda y, t: rates @ y, [v[3], 0, 0], TIMES)[:, 1:] ** 2)

    def exact(v):
        roots, vectors = np.linalg.eig(compartments([speed * v[0], speed * v[1], v[2]]))
        states = (np.exp(np.outer(TIMES, roots)) * np.linalg.solve(vectors, [v[3], 0, 0])) @ vectors.T
        return np.sum(states[:, 1:] ** 2)

    start = np.array([1.0, 2.0, 0.7, 3.0])
    value, gradient = recorded(solved, start).target()(start, 1)
    assert value == pytest.approx(exact(start), rel=1e-7)
    assert_allclose(gradient, differenced(exact, start, (5e-3, 1e-2)), rtol=2e-5)


def robertson(t, y, v):
    first, second, third = 0.04 * v[0] * y[0], 3e7 * v[1] * y[1] ** 2, 1e4 * v[2] * y[1] * y[2]
    return [third - first, first - second - third, second]


@pytest.mark.parametrize("method", ["odeint", "Radau", "BDF"])
def test_robertsons_problem(method):
    times = np.append(0, np.geomspace(1e-3, 1e5, 9))

    def function(v, **options):
        if method == "odeint" or options:
            return np.sum(
                odeint(robertson, [1, 0, 0], times, (v,), tfirst=True, **{"atol": 1e-12} | options) * [1, 1e4, 2]
            )
        sol = solve_ivp(robertson, times[[0, -1]], [1, 0, 0], method, times, args=(v,), rtol=1e-5, atol=1e-9)
        return np.sum(sol.y.T * [1, 1e4, 2])

    def exact(v):
        return function(v, rtol=1e-12, atol=1e-16, mxstep=5000)

    start = np.array([1.0, 1.1, 0.9])
    value, gradient = recorded(function, start).target()(start, 1)
    assert value == pytest.approx(exact(start), rel=1e-7)
    assert_allclose(gradient, differenced(exact, start, (5e-3, 1e-2)), rtol=1e-5)


def test_an_explicit_method_does_not_hang_where_the_problem_turns_stiff():
    def function(v):
        return solve_ivp(lambda t, y: v[0] * (np.cos(t) - y), (0, 10), [0.0]).y[0, -1]

    value, gradient = recorded(function, [1.0]).target()(np.array([1e12]), 1)
    assert value == pytest.approx(math.cos(10), rel=1e-3)
    assert abs(gradient[0]) < 1e-12


def test_a_gradient_over_several_windows_of_steps():
    def function(v):
        return odeint(lambda y, t: -v[0] * y, v[1] * np.ones(400), [0, 1, 2], hmax=2e-3, mxstep=2000)[1:, 0].sum()

    start = np.array([0.5, 2.0])
    decays = np.exp(-0.5 * np.array([1, 2]))
    assert_allclose(recorded(function, start).target()(start, 1)[1], [-2 * decays @ [1, 2], decays.sum()], rtol=1e-10)


def test_a_short_pulse_is_not_stepped_over():
    def function(v):
        return odeint(lambda y, t: v[0] if 3 < t < 3.001 else 0.0, 0 * v[0], [0, 100])[1, 0]

    target = recorded(function, [1e-3]).target()  # where it is too small for SciPy's missing it to matter
    assert target(np.array([0.5]), 0)[0] == pytest.approx(0.5e-3, rel=1e-10)


def test_a_solution_that_blows_up_fails_as_in_scipy():
    def function(v):
        sol = solve_ivp(lambda t, y: v[0] * y**2, (0, 1), [1.0], t_eval=[0.1, 1])
        return sol.y[0, -1] if sol.success else -7.0

    target = recorded(function, [0.5]).target()
    assert [target(np.array([rate], float), 0)[0] for rate in (2, 0.6)] == pytest.approx([-7, function([0.6])])


@pytest.mark.parametrize("slope", [lambda y, t, v: v[0] * y**2, lambda y, t, v: [v[0] ** 20 * y[1], -y[0]]])
def test_the_density_is_zero_where_odeint_gives_up(slope):
    def function(v):
        return odeint(slope, [1, 1], [0, 1], (v,))[1, 0]

    target = recorded(function, [0.5]).target()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        function([5.0])
    assert caught[0].category is ODEintWarning
    assert np.isnan(target(np.array([5.0]), 1)[0])


def test_a_path_that_only_other_parameters_reach_is_recorded_there():
    def function(v):
        return odeint(lambda y, t: v[0] * DAILY.tolist()[int(y[0])], 0.0, [0, 1], **TIGHT)[1, 0]

    record = recorded(function, [0.5])
    point = np.array([7.0])
    value, gradient = record.target()(point, 1)
    assert (len(record.programs), value) == (2, pytest.approx(function(point), rel=1e-8))
    assert gradient == pytest.approx(DAILY[int(value)], rel=1e-6)


def test_an_exception_in_the_right_hand_side_is_pythons():
    def slope(t, y, rate):
        if y[0] > 3:
            raise OverflowError("too many")
        return rate * y

    def function(v):
        try:
            return solve_ivp(slope, (0, 1), [1.0], args=(v[0],)).y[0, -1]
        except OverflowError:
            return -7.0

    target = recorded(function, [0.5]).target()
    assert [target(np.array([rate], float), 0)[0] for rate in (2, 0.6)] == pytest.approx([-7, function([0.6])])


def test_work_on_parameters_alone_stays_outside_the_solver():
    def cost(function):
        program = recorded(function, START).programs[0]
        return max(operation.nanoseconds for operation in program.operations)

    plain = cost(lambda v: odeint(lambda y, t: -v[0] * y, 1, TIMES)[-1, 0])
    assert cost(lambda v: odeint(lambda y, t: -np.exp(np.sin(v[0]) + np.sum(v**2) / 99) * y, 1, TIMES)[-1, 0]) == plain


@pytest.mark.parametrize(
    ("function", "remedy"),
    [
        (by_solve_ivp(lambda sol: sol.y[0, -1], events=lambda t, y, *_: y[0] - 9), "events cannot be recorded"),
        (by_solve_ivp(lambda sol: np.sum(sol.y[0])), "Pass t_eval"),
        (by_solve_ivp(lambda sol: sol.y[0, 1]), "Pass t_eval"),
        (by_solve_ivp(lambda sol: sol.nfev), "its own steps"),
        (by_solve_ivp(lambda sol: sol.sol(7)[0], dense_output=True, method="LSODA"), "outside its t_span"),
    ],
)
def test_what_cannot_be_recorded_is_explained(function, remedy):
    with pytest.raises(NotRecordable, match=remedy):
        recorded(function, START)
