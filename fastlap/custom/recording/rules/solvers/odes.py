"""SciPy's solvers of ordinary differential equations: their arguments and their results. ode_methods.py solves."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
from scipy import integrate

from fastlap._util.types import Array
from fastlap.custom.recording.rules.solvers.inner_paths import by_library
from fastlap.custom.recording.rules.solvers.ode_methods import FOLLOWED, Settings, Solver
from fastlap.custom.recording.tape import Unsupported, current
from fastlap.custom.recording.traced import TracedArray, cells_of, constant, from_cells, rule, varies, wrapped

# The defaults of odeint.
ODEINT_TOLERANCE = 1.49012e-8
ODEINT_STEP_LIMIT = 500
# solve_ivp has no limit, but takes seconds for this many steps, so that no posterior which it can sample lies beyond.
SOLVE_IVP_STEP_LIMIT = 50_000

# Options that change only the way in which the library reaches its tolerance, and so mean nothing to another method.
_ODEINT_HINTS = ("Dfun", "col_deriv", "ml", "mu", "tcrit", "h0", "hmin", "ixpr", "mxhnil", "mxordn", "mxords")
_SOLVE_IVP_HINTS = ("jac", "jac_sparsity", "lband", "uband", "min_step")
_ODEINT_ARGUMENTS = (
    *("args", "Dfun", "col_deriv", "full_output", "ml", "mu", "rtol", "atol", "tcrit", "h0", "hmax", "hmin", "ixpr"),
    *("mxstep", "mxhnil", "mxordn", "mxords", "printmessg", "tfirst"),
)
_METHODS = {getattr(integrate, name): name for name in (*FOLLOWED, "Radau", "BDF", "LSODA")}


@rule(integrate.odeint, always=True)
def odeint(func: Callable[..., Any], y0: Any, t: Any, *others: Any, **options: Any) -> Any:
    options.update(zip(_ODEINT_ARGUMENTS, others, strict=False))
    args, tfirst = options.pop("args", ()), options.pop("tfirst", False)
    state, times = np.atleast_1d(cells_of(y0)), cells_of(t)
    if state.ndim != 1 or times.ndim != 1:
        raise ValueError("The initial condition y0 and the times t must be one-dimensional.")

    def slope(time: Any, y: Any) -> Any:
        return func(time, y, *args) if tfirst else func(y, time, *args)

    if not varies([y0, t, args]):
        plain = constant(options) | {"Dfun": None, "tfirst": True}
        found = by_library(lambda f: integrate.odeint(f, state, times, **plain), slope, times[0], state.copy())
        if found is not None:
            return wrapped(found)
    rises = _rises(t)
    if not (np.all(rises >= 0) or np.all(rises <= 0)):
        raise ValueError("The values in t must be monotonically increasing or monotonically decreasing.")
    full_output, settings = options.pop("full_output", False), _odeint_settings(**options)
    states, succeeded = Solver(slope, state, times[[0, -1]], settings).at(times)
    return (states, _Information(succeeded)) if full_output else states


def _odeint_settings(
    rtol: Any = None, atol: Any = None, hmax: float = 0, mxstep: int = 0, printmessg: bool = False, **hints: Any
) -> Settings:
    _require_known("odeint", hints, _ODEINT_HINTS)
    rtol, atol = (ODEINT_TOLERANCE if one is None else np.asarray(one, float) for one in (rtol, atol))
    max_step, step_limit = float(hmax) or np.inf, int(mxstep) or ODEINT_STEP_LIMIT
    return Settings("LSODA", rtol, atol, first_step=0, max_step=max_step, step_limit=step_limit, is_odeint=True)


def _require_known(name: str, options: dict[str, Any], known: tuple[str, ...]) -> None:
    for option in options:
        if option not in known:
            raise Unsupported(f"{name}'s option {option} cannot be recorded. Leave it out.")


def _rises(times: Any) -> Any:
    array = TracedArray(cells_of(times)) if varies(times) else cells_of(times)
    return array[1:] - array[:-1]


class _Information:
    """What odeint adds with `full_output`."""

    def __init__(self, succeeded: Any) -> None:
        self._succeeded = succeeded

    def __getitem__(self, key: str) -> str:
        if key != "message":
            raise Unsupported(f"odeint's {key!r} describes its own steps, and cannot be recorded. Test the 'message'.")
        if self._succeeded:
            return "Integration successful."
        return "Excess work done on this call (perhaps wrong Dfun type)."


@rule(integrate.solve_ivp, always=True)
def solve_ivp(
    fun: Callable[..., Any],
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    dense_output: bool = False,
    events: Any = None,
    vectorized: bool = False,
    args: Any = None,
    **options: Any,
) -> Any:
    state, span, args = cells_of(y0), cells_of(t_span), () if args is None else args
    if state.ndim != 1 or span.shape != (2,):
        raise ValueError("`y0` must be 1-dimensional, and `t_span` must have two entries.")

    def slope(time: Any, y: Any) -> Any:
        return fun(time, y[:, None], *args).ravel() if vectorized else fun(time, y, *args)

    if not varies([y0, t_span, t_eval, args]) and (events is None or not args):
        plain = constant(options) | {"t_eval": constant(t_eval), "dense_output": dense_output, "events": events}
        plain.pop("jac", None)
        found = by_library(lambda f: integrate.solve_ivp(f, span, state, method, **plain), slope, span[0], state.copy())
        if found is not None:
            return wrapped(found)
    if events is not None:
        raise Unsupported(
            "solve_ivp's events cannot be recorded. For a change at a known time, solve up to it and start again, or "
            "use `if` in the right-hand side."
        )
    name = _METHODS.get(method, method)
    if name not in _METHODS.values():
        raise Unsupported(f"solve_ivp's method {method!r} cannot be recorded. Use one of SciPy's own.")
    settings = _solve_ivp_settings(name, **options)
    start, end = from_cells(span)
    if settings.first_step and settings.first_step > abs(end - start):
        raise ValueError("`first_step` exceeds bounds.")
    if t_eval is not None:
        rises = _rises(from_cells(np.concatenate([span[:1], cells_of(t_eval), span[1:]])))
        rises = rises if end >= start else -rises
        if np.any(rises < 0) or np.any(rises[1:-1] == 0):
            raise ValueError("Values in `t_eval` must be within `t_span`, and properly sorted.")
    return _Result(Solver(slope, state, span, settings), span.copy(), t_eval, dense_output)


def _solve_ivp_settings(
    method: str, rtol: Any = 1e-3, atol: Any = 1e-6, first_step: Any = None, max_step: Any = np.inf, **hints: Any
) -> Settings:
    _require_known("solve_ivp", hints, _SOLVE_IVP_HINTS)
    rtol, atol = np.asarray(rtol, float), np.asarray(atol, float)
    return Settings(method, rtol, atol, float(first_step or 0), float(max_step), SOLVE_IVP_STEP_LIMIT, is_odeint=False)


class _Result:
    """What solve_ivp returns. A solution that could not be continued is NaN from there on, and not cut short."""

    t_events = y_events = None

    def __init__(self, solver: Solver, span: Array, t_eval: Any, dense_output: bool) -> None:
        times = span if t_eval is None else cells_of(t_eval)
        states, self.success = solver.at(times)
        self.t: Any = TracedArray(times.copy())
        self.y: Any = states.T
        if t_eval is None:
            self.t, self.y = _Ends(self.t, 0), _Ends(self.y, 1)
        self.sol = functools.partial(_dense_output, solver, span) if dense_output else None

    @property
    def status(self) -> Any:
        """Zero for success and -1 for failure, without a branch."""
        return self.success - 1.0

    @property
    def message(self) -> str:
        if self.success:
            return "The solver successfully reached the end of the integration interval."
        return "Required step size is less than spacing between numbers."

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def __getattr__(self, name: str) -> Any:
        if name in ("nfev", "njev", "nlu"):
            raise Unsupported(f"solve_ivp's {name} describes its own steps, and cannot be recorded. Leave it out.")
        raise AttributeError(name)


def _dense_output(solver: Solver, span: Array, t: Any) -> Any:
    """`sol.sol(t)`, which solves again for these times."""
    times, tape = cells_of(t), current()
    start, end = from_cells(span)
    direction = 1 if end >= start else -1
    order = np.argsort(direction * tape.value_of(times.flatten()), kind="stable")
    in_order = times.ravel()[order]
    if np.any(direction * _rises(from_cells(in_order)) < 0):
        raise Unsupported("it asks for a solution at times that are NaN.")
    outside = direction * _rises(from_cells(np.array([span[0], *in_order[[0, -1]], span[1]])))[::2] < 0
    if not solver.can_extrapolate and np.any(outside):
        raise Unsupported("it asks for a solution outside its t_span. Widen that, or use the method 'RK45'.")
    states = cells_of(solver.at(in_order)[0])[np.argsort(order)]
    return from_cells(states.T.reshape(-1, *times.shape))


class _Ends:
    """An array with an entry along `axis` for each step of a solver. Only the first and the last can be recorded."""

    def __init__(self, ends: TracedArray, axis: int) -> None:
        self._ends, self._axis = ends, axis

    def __getitem__(self, key: Any) -> Any:
        parts = list(key) if type(key) is tuple else [key]
        ndim = self._ends.ndim
        whole = [slice(None)] * ndim
        # Whole slices fill the key up to one part for each axis: in place of a leading ellipsis, or else at its end.
        parts = [*whole, *parts[1:]][-ndim:] if parts[0] is ... else [*parts, *whole][:ndim]
        along_steps, selected = parts[self._axis], self._ends[tuple(parts)]
        if isinstance(along_steps, int) and along_steps in (0, -1):
            return selected
        if not (isinstance(along_steps, slice) and along_steps == slice(None)):
            self._refuse()
        return _Ends(selected, min(self._axis, selected.ndim - 1))

    @property
    def T(self) -> "_Ends":
        return _Ends(self._ends.T, self._ends.ndim - 1 - self._axis)

    def __iter__(self) -> Iterator["_Ends"]:
        return (_Ends(row, 0) for row in self._ends) if self._axis else self._refuse()

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Unsupported("it uses a solution at the solver's own steps, whose number varies. Pass t_eval.")

    __array__ = __len__ = __getattr__ = __lt__ = __gt__ = __le__ = __ge__ = __pow__ = __neg__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _refuse
