"""The mode, and the Gaussian there."""

from collections.abc import Callable

import numpy as np

from fastlap._util.threads import serial_blas
from fastlap._util.types import Array
from fastlap.engine.laplace.failures import NoMode, explain, refuse_blurred
from fastlap.engine.laplace.first_mode import Funnel, first_mode
from fastlap.engine.laplace.improper import refuse_improper, refuse_improper_marginal, refuse_improper_spread
from fastlap.engine.laplace.summit import Summit
from fastlap.engine.model.contract import Model, smooth_target
from fastlap.engine.model.protocols import allow_for_noise, prepared, usable_threads
from fastlap.engine.model.user_model import UserModel, require_model
from fastlap.engine.progress import Progress, phase
from fastlap.engine.results.laplace import Laplace, laplace_at_optimum
from fastlap.engine.results.posterior import HasOwnLadder
from fastlap.engine.verification import expect_posterior_at, verified

VERIFIED_DRAWS = 4  # few, as the Gaussian depends only on the log density next to its mode
# This many draws, with this share of the Gaussian's sd, reach about 1.4 sds from the mode.
INNER_DRAWS, INNER_SD = 256, 0.5


@serial_blas
def laplace(model: UserModel, *, threads: int | None = None, progress: bool | None = None) -> Laplace:
    """Approximate a posterior by the Gaussian at its mode.

    The mode is the one that a climb from the model's start reaches. Nothing checks how well the Gaussian fits:
    `accuracy` measures that, and `fit` gives an answer that has been checked.

    Parameters
    ----------
    model : LogDensity, GLM or Custom
        It must have no `Hyper`. Fix any with ``model.at(h)``.
    threads : int, optional
        The most threads to use, by default the cores available. The result does not depend on it.
    progress : bool, optional
        Whether to show what the run is doing. By default that appears after two seconds of calls to your function.

    Returns
    -------
    Laplace
        The Gaussian, with its `mode`, `cov` and `log_evidence`. It is on the unconstrained scale, where a bounded
        coordinate is replaced by its log or logit.

    Raises
    ------
    InferenceError
        If the posterior is improper, or has no mode at which it is quadratic. The message names the coordinates.

    See Also
    --------
    fit : A posterior of promised accuracy.
    accuracy : The distance from the Gaussian to the posterior.

    Examples
    --------
    Twenty Poisson counts that sum to 100, under a flat prior on the log of their rate:

    >>> model = fl.GLM(np.ones((20, 1)), [4, 6] * 10, family="poisson", prior=fl.priors.Flat(), intercept=False)
    >>> lap = fl.laplace(model)
    >>> print(np.exp(lap.mode).round(3), lap.sd.round(3))
    [5.] [0.1]
    """
    require_model(model)
    if model.hypers:
        raise ValueError(
            f"model has the unknown {', '.join(model.hypers.values())}, over which a Gaussian misleads. "
            "Fix it with model.at(h), perhaps at fl.empirical_bayes(model).optimum, or use fl.fit."
        )
    model = prepared(model)
    with Progress(progress, model):
        if isinstance(model, HasOwnLadder):
            return model.own_laplace(usable_threads(model, threads))
        return verified_laplace(model, threads)


def verified_laplace(model: Model, threads: int | None = None) -> Laplace:
    """`laplace` without its checks of the arguments."""
    model = prepared(model)
    return verified(model, lambda: gaussian_at_mode(model, usable_threads(model, threads)), _mode_and_draws)


def gaussian_at_mode(model: Model, threads: int, is_proper: Callable[[], bool] = lambda: False) -> Laplace:
    """`laplace` as a step of another algorithm, which checks the arguments and verifies the result itself.

    If the climb ends in a funnel, `is_proper` may spare the costly check of its marginals.
    """
    phase("Finding the mode")
    target, start = smooth_target(model, threads), model.start(threads)
    summit = first_mode(model, target, start)
    end = summit.point if isinstance(summit, Funnel) else summit.optimum.point
    if isinstance(summit, Summit):
        refuse_blurred(model, target, summit)
    if isinstance(summit, Summit) and summit.precision is not None:
        allow_for_noise(model, summit.relative_error)
        refuse_improper(model, target, end)
        refuse_improper_spread(model, target, end)
        gaussian = laplace_at_optimum(model, summit.optimum, summit.precision)
        expect_posterior_at(model, lambda: _inner_draws(gaussian))
        return gaussian
    refuse_improper(model, target, start)
    if not isinstance(summit, Funnel):
        refuse_improper_marginal(model, target, start, end - start)
    elif not is_proper():
        refuse_improper_marginal(model, target, start, summit.scales_travel)
    raise explain(model, target, start, summit)


def laplace_if_any(model: Model, threads: int) -> Laplace | None:
    """`gaussian_at_mode`, or None if the posterior has Hypers, or has no mode but may be proper."""
    try:
        return None if model.coordinates.hypers else gaussian_at_mode(model, threads)
    except NoMode:
        return None


def _inner_draws(gaussian: Laplace) -> Array:
    """Points on the internal scale that are near enough to the mode to have mass, however skewed the posterior is."""
    scores = INNER_SD * np.random.default_rng(0).standard_normal((INNER_DRAWS, len(gaussian.centre)))
    return gaussian.centre + gaussian.internal_precision.unwhiten(scores)


def _mode_and_draws(gaussian: Laplace) -> Array:
    """The points, on the user's scale, at which compiled code is held to the user's function."""
    return gaussian.coordinates.bounds.constrain(np.vstack([gaussian.mode, gaussian.sample(VERIFIED_DRAWS, rng=0)]))
