"""The methods by which a recorded differential equation is solved.

SciPy's explicit methods are followed step for step, since at their default tolerance the exact solution would be
another function. In place of the others, DOP853 solves the equation at least as accurately, and hands over to Radau's
method if it is stiff.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import integrate

from fastlap._core.tape.cells import has_variable
from fastlap._core.tape.inner import OUTCOMES
from fastlap._core.tape.ode import InitialValueProblem
from fastlap._core.tape.operation import Operation
from fastlap._core.tape.radau import Radau
from fastlap._core.tape.runge_kutta import RungeKutta
from fastlap._util.types import Array
from fastlap.custom.recording.rules.solvers.inner_paths import InnerPaths
from fastlap.custom.recording.rules.solvers.inner_steps import Compiled
from fastlap.custom.recording.tape import current
from fastlap.custom.recording.traced import TracedArray

# The methods that are followed step for step.
FOLLOWED = ("RK23", "RK45", "DOP853")

# A method that stands in for another is held to at most this, which is about odeint's default. The solution is then
# smooth enough in its parameters for a Hessian by differences.
LOOSEST_RTOL = 1.5e-8
TIGHTEST_RTOL = 100 * np.finfo(float).eps  # as in SciPy
# A solution jumps by about its tolerance wherever the steps change. At 1e-3 that made jumps of 0.5 in a log density,
# so above this they may stall a search for its mode.
ROUGH_RTOL = 1e-7
# The accurate solution that guides that search gives up after this many steps, which take about a millisecond.
GUIDE_STEP_LIMIT = 2000
# Radau's method has the order 5 and its error estimate only 3, so at such tolerances that overstates the error.
IMPLICIT_SLACK = 4

# The most times at which paths are looked for before solving. Each costs a call of the right-hand side.
MOST_LIKELY_POINTS = 256

# About what SciPy takes for a small problem, besides the right-hand side, and how often it calls that.
ODEINT_SECONDS, SOLVE_IVP_SECONDS, TYPICAL_CALLS = 1e-4, 1e-3, 200


class Settings(NamedTuple):
    """What the user has asked of the library. A `first_step` of zero is to be chosen."""

    method: str
    rtol: Any
    atol: Any
    first_step: float
    max_step: float
    step_limit: int
    is_odeint: bool


class Solver:
    """Records the solution of dy/dt = slope(t, y) over a `span` of times, from a first `state`. Both are cells."""

    def __init__(self, slope: Callable[[Any, Any], Any], state: Array, span: Array, settings: Settings) -> None:
        self._state, self._span, self._settings = state.copy(), span.copy(), settings
        tape, rtol, atol = current(), np.maximum(settings.rtol, TIGHTEST_RTOL), settings.atol
        self.can_extrapolate = self._follows = settings.method in FOLLOWED and not tape.smooths
        # Even a method that is followed is left where it would take thousands of steps on a stiff problem.
        tape.relative_error = max(tape.relative_error, float(np.max(rtol)))
        if self._follows:
            tape.is_rough |= bool(np.max(rtol) > ROUGH_RTOL)
        else:
            tightening = np.minimum(1, LOOSEST_RTOL / rtol)
            rtol, atol = tightening * rtol, tightening * atol
        self._tolerances = np.empty((2, len(state)))
        self._tolerances[0], self._tolerances[1] = rtol, atol
        self._first_point = _numbers(np.concatenate([span[:1], state]))
        self._paths = InnerPaths(slope, self._first_point, len(state))

    def at(self, times: Array) -> tuple[Any, Any]:
        """A row for each of these times, which are cells in order, and whether the end of the span was reached."""
        likely = (
            np.append(_numbers(times[k : k + 1]), self._first_point[1:])
            for k in range(0, len(times), 1 + len(times) // MOST_LIKELY_POINTS)
        )
        output = self._paths.solved(functools.partial(self._problem, times), likely)
        states = TracedArray(output.cells[:-1].reshape(len(times), len(self._state)))
        return states, output[-1] == OUTCOMES["done"]

    def _problem(self, times: Array, slope: Compiled) -> tuple[Operation, list[Any]]:
        settings = self._settings
        is_guide = current().smooths and not settings.is_odeint
        overhead = ODEINT_SECONDS if settings.is_odeint else SOLVE_IVP_SECONDS
        current().python_seconds += overhead + slope.python_seconds(TYPICAL_CALLS)
        problem = InitialValueProblem(
            RungeKutta(slope.function, *_tableau(settings.method if self._follows else "DOP853")),
            Radau(slope.function),
            slope.switches,
            len(times),
            tolerances=self._tolerances,
            implicit_tolerances=self._tolerances if self._follows else IMPLICIT_SLACK * self._tolerances,
            first_step=settings.first_step if self._follows else 0,
            max_step=settings.max_step,
            step_limit=GUIDE_STEP_LIMIT if is_guide else settings.step_limit,
            limit_is_per_output=settings.is_odeint,
            follows_library=self._follows,
        )
        return problem, [self._state, slope.parameters, np.concatenate([self._span[:1], times, self._span[1:]])]


def _numbers(cells: Array) -> Array:
    return current().value_of(cells) if has_variable(cells) else cells


@functools.cache
def _tableau(name: str) -> tuple[Array, Array, Array, Array, bool, int]:
    """The arguments of `RungeKutta` after the function, from the coefficients of SciPy's class of this name."""
    method = getattr(integrate, name)
    end = method.n_stages
    c = np.concatenate([method.C, [1], getattr(method, "C_EXTRA", [])])
    a = np.zeros((len(c), len(c)))
    a[:end, : method.A.shape[1]], a[end, :end] = method.A, method.B
    if name != "DOP853":
        return a, c, np.array([method.E]), np.ascontiguousarray(method.P.T), False, method.error_estimator_order
    a[end + 1 :] = method.A_EXTRA
    # The first three terms of the dense output are the cubic with the states and slopes at both ends of the step.
    mean_slope, first_slope, last_slope = a[end], np.eye(len(c))[0], np.eye(len(c))[end]
    dense = np.vstack([mean_slope, first_slope - mean_slope, 2 * mean_slope - first_slope - last_slope, method.D])
    return a, c, np.array([method.E5, method.E3]), dense, True, method.error_estimator_order
