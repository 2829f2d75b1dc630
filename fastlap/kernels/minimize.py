"""The compiled Newton's method, behind SciPy's protocol for custom minimisers."""

import collections
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastlap._core.optimise.newton import Outcome, maximise
from fastlap._core.targets.differences import Differenced
from fastlap._core.targets.foreign import Callback
from fastlap._util import checks
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array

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
    """For `scipy.optimize.minimize(fun, x0, jac=..., hess=..., method=newton)`. Missing derivatives are differenced.

    `tol` bounds the Newton decrement, which is twice the distance of `fun` from its minimum. Bounds and constraints
    are refused.
    """
    from scipy.optimize import OptimizeResult

    if bounds is not None or constraints:
        raise ValueError("newton takes no bounds or constraints. Transform the variables, or use fl.Custom's bounds.")
    start = checks.start(x0)
    if not callable(hess) and callable(hessp):
        hess = lambda x, *args: np.array([hessp(x, unit, *args) for unit in np.eye(len(x))])  # noqa: E731
    functions = [fun] if not callable(jac) else [fun, jac, hess] if callable(hess) else [fun, jac]
    calls = collections.Counter[int]()
    first = np.asarray(fun(start.copy(), *args))
    # The solver's thresholds suit a log density. A function that is tiny throughout is scaled up to one.
    with np.errstate(all="ignore"):
        nearby = np.nan_to_num(fun(start + 1e-3 * (1 + np.abs(start)), *args))
    scale = -1 / min(1.0, float(max(np.abs(first).max(), 1e3 * np.abs(nearby - first).max())) or 1.0)

    def negated(order: int) -> Callable[[Array], Any]:
        def call(x: Array) -> Any:
            calls[order] += 1
            result = functions[order](x, *args)
            if order == 2 and not isinstance(result, np.ndarray) and np.ndim(result) == 2:
                result = result @ np.eye(len(x))  # a sparse matrix or a LinearOperator
            return scale * np.asarray(result, np.float64)

        return call

    def report(x: Array, value: float) -> bool:
        assert callback is not None
        try:
            if set(inspect.signature(callback).parameters) == {"intermediate_result"}:
                callback(intermediate_result=OptimizeResult(x=x, fun=value / scale))
            else:
                callback(x)
        except StopIteration:
            return True
        return False

    rounding = float(np.finfo(first.dtype if first.dtype.kind == "f" else np.float64).eps)
    found = maximise(
        Differenced(Callback(len(start), *map(negated, range(len(functions)))), rounding),
        start,
        1e-14 if tol is None else checks.between("tol", tol, 0) * -scale,
        300 if maxiter is None else checks.count("maxiter", maxiter, 0, 2**31 - 1),
        None if callback is None else report,
    )
    success = found.outcome == Outcome.CONVERGED
    result = OptimizeResult(
        x=found.point, fun=found.value / scale, jac=found.gradient / scale, hess=found.hessian / scale
    )
    if success:
        result.hess_inv = np.linalg.inv(result.hess)
    status = 99 if found.outcome == Outcome.STOPPED else int(found.outcome)  # SciPy's own code for that
    result.update(success=success, status=status, message=MESSAGES[found.outcome], nit=found.iterations)
    result.update(nfev=calls[0] + 2, njev=calls[1], nhev=calls[2])
    return result
