"""The mode by Newton's method, and the Gaussian there."""

from fastlap._core.newton import Outcome, maximise
from fastlap._threads import serial_blas
from fastlap.inference.failures import NoMode, explain, is_quadratic
from fastlap.models.base import Model, require_model
from fastlap.results.laplace import Laplace


@serial_blas
def laplace(model: Model, *, threads: int | None = None) -> Laplace:
    """The Gaussian approximation at the posterior mode. If there is none, `InferenceError` gives the cause."""
    require_model(model)
    if model.hypers:
        raise ValueError(
            f"model has the unknown {', '.join(model.names[-len(model.hypers) :])}, over which a Gaussian misleads. "
            "Fix it with model.at(h), perhaps at fl.empirical_bayes(model).optimum, or use fl.fit."
        )
    threads = model.usable_threads(threads)
    target, start = model.smooth_target(threads), model.start(threads)
    optimum = maximise(target, start, has_mode=model.log_concave and model.proper)
    if optimum.outcome == Outcome.CONVERGED:
        result = Laplace(model, optimum)
        if not model.opaque or is_quadratic(model, target, optimum, result.factor):
            return result
    raise explain(model, target, start, optimum)


def laplace_if_any(model: Model, threads: int | None) -> Laplace | None:
    """None if the posterior has no mode but may be proper, or has Hypers."""
    try:
        return None if model.hypers else laplace(model, threads=threads)
    except NoMode:
        return None
