"""The compiled Newton's method, behind SciPy's protocol for custom minimisers."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastlap._core.kernels.objective import Objective
from fastlap._core.optimise.cholesky import cholesky_of
from fastlap._core.optimise.newton import Optimum, Outcome, maximise
from fastlap._core.targets.differences import Differenced
from fastlap._util import checks
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array

# On the Newton decrement. For a function of the order of one, it leaves the value within rounding of its minimum.
DEFAULT_TOLERANCE = 1e-14
# Newton's method seldom needs more than a few dozen iterations, so this many suggest that there is no minimum.
DEFAULT_MAXITER = 300
LARGEST_C_INT = 2**31 - 1
# The size of a function is judged from its value at x0 and this far away, relative to 1 + |x0|. It is not critical.
PROBE_DISTANCE = 1e-3
# The status that SciPy's own methods give when a callback stops them.
STOPPED_STATUS = 99

MESSAGES = {
    Outcome.CONVERGED: "The Newton decrement is below the tolerance.",
    Outcome.BAD_START: "The function or its derivatives are not finite at x0.",
    Outcome.SINGULAR: "The gradient is zero but the Hessian is singular, so the minimum is not unique.",
    Outcome.FLATTENS: "The gradient and the curvature fade together: the minimum is at infinity, or is degenerate.",
    Outcome.NO_ASCENT: "No lower point was found where the derivatives promise one. Check jac, and that fun is smooth.",
    Outcome.ITERATION_LIMIT: "maxiter was reached. The function may have no minimum.",
    Outcome.STOPPED: "The callback raised StopIteration.",
}


@serial_blas
def newton(
    fun: Callable[..., Any],
    x0: ArrayLike,
    args: tuple[Any, ...] = (),
    jac: Any = None,
    hess: Any = None,
    hessp: Any = None,
    bounds: Any = None,
    constraints: Any = (),
    callback: Callable[..., Any] | None = None,
    tol: float | None = None,
    maxiter: int | None = None,
    **unused: Any,
) -> Any:
    """Minimise a function by Newton's method, as `scipy.optimize.minimize(fun, x0, ..., method=newton)`.

    Derivatives that are not given come from central differences. An iteration takes one Hessian. Given `jac`, it goes
    on from Newton's step by quasi-Newton ones for as long as they converge quickly.

    Parameters
    ----------
    fun : callable
        The function to minimise, called as `fun(x, *args)`.
    x0 : array_like of shape (p,)
        Where to start.
    args : tuple
        Further arguments of `fun` and its derivatives.
    jac : callable, optional
        The gradient.
    hess : callable, optional
        The Hessian, as an array, a sparse matrix or a `LinearOperator`. It is used only together with `jac`.
    hessp : callable, optional
        In place of `hess`, the Hessian's product with a vector, called as `hessp(x, vector, *args)`.
    bounds, constraints
        SciPy passes these to every method. This one refuses any that are given.
    callback : callable, optional
        Called after each iteration, as `callback(x)` or `callback(intermediate_result)`. It may raise `StopIteration`.
    tol : float, optional
        The bound on the Newton decrement, which is about twice the height of `fun` above its minimum.
    maxiter : int, optional
        The most iterations, 300 by default.
    **unused
        Other options, which are ignored as SciPy asks of a custom method.

    Returns
    -------
    scipy.optimize.OptimizeResult
        `success` is true only at a minimum whose Hessian is positive definite, and there is then a `hess_inv`.
        Otherwise `message` says what was found.

    Examples
    --------
    >>> from scipy.optimize import minimize, rosen, rosen_der, rosen_hess
    >>> result = minimize(rosen, [-1.2, 1], jac=rosen_der, hess=rosen_hess, method=fl.kernels.newton)
    >>> result.success, result.x.round(4)
    (True, array([1., 1.]))
    """
    if bounds is not None or constraints:
        raise ValueError("newton takes no bounds or constraints. Transform the variables, or use fl.Custom's bounds.")
    start = checks.start(x0)
    objective, relative_error = _objective(_given_functions(fun, jac, hess, hessp), args, start)
    tolerance = DEFAULT_TOLERANCE if tol is None else checks.between("tol", tol, 0) * abs(objective.scale)
    iterations = DEFAULT_MAXITER if maxiter is None else checks.count("maxiter", maxiter, 0, LARGEST_C_INT)
    report = None if callback is None else functools.partial(_call_back, callback, objective.scale)
    target, has_jac = Differenced(objective, relative_error), objective.order > 0
    return _scipy_result(maximise(target, start, tolerance, iterations, report, reuse_hessians=has_jac), objective)


def _given_functions(fun: Callable[..., Any], jac: Any, hess: Any, hessp: Any) -> list[Callable[..., Any]]:
    """The function and its derivatives in order, up to the first that is missing."""

    def hessian_from_products(x: Array, *args: Any) -> Array:
        return np.array([hessp(x, unit, *args) for unit in np.eye(len(x))])

    if not callable(jac):
        return [fun]
    if callable(hess):
        return [fun, jac, hess]
    if callable(hessp):
        return [fun, jac, hessian_from_products]
    return [fun, jac]


def _objective(functions: list[Callable[..., Any]], args: tuple[Any, ...], start: Array) -> tuple[Objective, float]:
    """The user's functions times a negative scale, which makes a log density to maximise; and their relative error.

    The solver's thresholds suit a log density. So a function that is tiny throughout is scaled up to one.
    """
    first = np.asarray(functions[0](start.copy(), *args))
    if first.size != 1:
        raise ValueError(f"fun must return shape (), not {first.shape}.")
    value = float(first.item())
    size, calls = abs(value), 1
    if size < 1:
        with np.errstate(all="ignore"):
            nearby = np.nan_to_num(functions[0](start + PROBE_DISTANCE * (1 + np.abs(start)), *args))
        size, calls = max(size, abs(nearby.item() - value) / PROBE_DISTANCE), 2
    objective = Objective(functions, args, -1 / size if 0 < size < 1 else -1.0, start, value)
    objective.calls[0] = calls
    return objective, float(np.finfo(first.dtype if first.dtype.kind == "f" else np.float64).eps)


def _call_back(callback: Callable[..., Any], scale: float, x: Array, value: float) -> bool:
    """Call either of SciPy's two kinds of callback, and say whether it asks to stop."""
    from scipy.optimize import OptimizeResult

    try:
        if set(inspect.signature(callback).parameters) == {"intermediate_result"}:
            callback(intermediate_result=OptimizeResult(x=x, fun=value / scale))
        else:
            callback(x)
    except StopIteration:
        return True
    return False


def _scipy_result(found: Optimum, objective: Objective) -> Any:
    from scipy.optimize import OptimizeResult

    result = OptimizeResult(
        x=found.point,
        fun=found.value / objective.scale,
        jac=found.gradient / objective.scale,
        hess=found.hessian / objective.scale,
        success=found.outcome == Outcome.CONVERGED,
        status=STOPPED_STATUS if found.outcome == Outcome.STOPPED else int(found.outcome),
        message=MESSAGES[found.outcome],
        nit=found.iterations,
        nfev=objective.calls[0],
        njev=objective.calls[1],
        nhev=objective.calls[2],
    )
    if result.success and (factor := cholesky_of(-found.hessian)):
        result.hess_inv = -objective.scale * factor.inverse()
    return result
