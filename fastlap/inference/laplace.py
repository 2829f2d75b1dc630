"""The mode by Newton's method, and the Gaussian there."""

import numpy as np

from fastlap import _checks
from fastlap._core.newton import Optimum, Outcome, maximise
from fastlap._threads import serial_blas, thread_count
from fastlap.errors import InferenceError
from fastlap.models.base import Model
from fastlap.results.laplace import Laplace

PROPER_PRIOR = "Use a proper or stronger prior, or fewer coefficients."
FAILURES = {
    Outcome.BAD_START: "The log posterior or its derivatives are not finite at the starting point. "
    "Check the scale of the prior and of the basis functions.",
    Outcome.SINGULAR: "The posterior has no single mode: it is flat along {direction}, which neither the data nor "
    "the prior determine to within double precision. " + PROPER_PRIOR,
    Outcome.FLATTENS: "The posterior has no mode with curvature: it levels off along {direction}, as it does when the "
    "data push those coefficients to infinity. " + PROPER_PRIOR,
    Outcome.NO_ASCENT: "Newton's method found no higher point along {direction}, though the derivatives promise one. "
    "The posterior has no mode, or is too ill-conditioned for double precision. " + PROPER_PRIOR,
    Outcome.ITERATION_LIMIT: "Newton's method found no mode in {iterations} iterations, and was still climbing along "
    "{direction}. The posterior may be improper. " + PROPER_PRIOR,
}


@serial_blas
def laplace(model: Model, *, threads: int | None = None) -> Laplace:
    """The Gaussian approximation at the posterior mode. Raises `InferenceError`, with the cause, if there is no mode.

    `threads` is an upper limit; a log-density model is too small a job to use more than one.
    """
    _checks.instance("model", model, Model, "fl.LogDensity(x, basis=..., prior=...)")
    thread_count(threads)
    optimum = maximise(model.target, model.start)
    require_mode(optimum, model.names)
    return Laplace(model, optimum.point, -optimum.hessian, optimum.value + model.log_constant)


def require_mode(optimum: Optimum, names: list[str]) -> None:
    if optimum.outcome == Outcome.CONVERGED:
        return
    sizes = np.nan_to_num(np.abs(optimum.direction))
    moving = [names[i] for i in np.flatnonzero(sizes >= sizes.max() / 10)]
    direction = ", ".join(moving[:8]) + (f" and {len(moving) - 8} more" if len(moving) > 8 else "")
    raise InferenceError(FAILURES[optimum.outcome].format(direction=direction, iterations=optimum.iterations), optimum)
