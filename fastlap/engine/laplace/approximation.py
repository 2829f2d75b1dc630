"""The mode by Newton's method, and the Gaussian there."""

import numpy as np

from fastlap._core.optimise.newton import Outcome, maximise
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array
from fastlap.engine.laplace.failures import NoMode, explain, is_quadratic
from fastlap.engine.laplace.improper import refuse_improper, refuse_improper_marginal, refuse_improper_spread
from fastlap.engine.model.contract import Model, smooth_target
from fastlap.engine.model.protocols import usable_threads
from fastlap.engine.model.user_model import UserModel, require_model
from fastlap.engine.results.laplace import Laplace, laplace_at_optimum
from fastlap.engine.verification import verified

VERIFIED_DRAWS = 4  # few, as the Gaussian depends only on the log density next to its mode


@serial_blas
def laplace(model: UserModel, *, threads: int | None = None) -> Laplace:
    """The Gaussian approximation at the posterior mode. If there is none, `InferenceError` gives the cause."""
    require_model(model)
    if model.hypers:
        raise ValueError(
            f"model has the unknown {', '.join(model.hypers.values())}, over which a Gaussian misleads. "
            "Fix it with model.at(h), perhaps at fl.empirical_bayes(model).optimum, or use fl.fit."
        )
    return verified_laplace(model, threads)


def verified_laplace(model: Model, threads: int | None = None) -> Laplace:
    """`laplace` of a model that has been checked already."""
    return verified(model, lambda: gaussian_at_mode(model, usable_threads(model, threads)), _mode_and_draws)


def gaussian_at_mode(model: Model, threads: int) -> Laplace:
    """`laplace` as a step of another algorithm, which checks the arguments and verifies the result itself."""
    target, start = smooth_target(model, threads), model.start(threads)
    optimum = maximise(target, start, has_mode=model.traits.log_concave and model.traits.proper)
    if optimum.outcome == Outcome.CONVERGED:
        result = laplace_at_optimum(model, optimum)
        if model.traits.known_shape or is_quadratic(model, target, optimum, result.internal_precision):
            refuse_improper(model, target, result.centre)
            refuse_improper_spread(model, target, result.centre)
            return result
    refuse_improper(model, target, start)
    refuse_improper_marginal(model, target, start, optimum.point - start)
    raise explain(model, target, start, optimum)


def laplace_if_any(model: Model, threads: int) -> Laplace | None:
    """None if the posterior has no mode but may be proper, or has Hypers."""
    try:
        return None if model.coordinates.hypers else gaussian_at_mode(model, threads)
    except NoMode:
        return None


def _mode_and_draws(gaussian: Laplace) -> Array:
    return gaussian.coordinates.bounds.constrain(np.vstack([gaussian.mode, gaussian.sample(VERIFIED_DRAWS, rng=0)]))
