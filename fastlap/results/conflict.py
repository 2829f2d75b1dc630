"""Says where a GLM's given prior overrules its data."""

from statistics import NormalDist

import numpy as np

from fastlap._core.newton import Outcome
from fastlap._types import Array
from fastlap.models.glm.model import GLM
from fastlap.results.laplace import Laplace

FALSE_ALARMS = 0.01  # at most this share of the fits whose prior is right
# A score statistic below this leaves every coefficient within two standard errors of what the data alone give.
HARMLESS_SCORE = 4.0
MOST_NAMED = 8


def prior_conflict(model: GLM, laplace: Laplace | None, names: list[str], mean: Array, sd: Array) -> list[str]:
    """A line that names each coefficient whose posterior `mean` lies outside what the data alone allow, if any does.

    The data alone are the Laplace fit under the default prior, for the coefficients that it leaves to them. Under a
    prior that is right, the two estimates differ by less than that fit's standard error, in root mean square.
    """
    if laplace is not None and _score_statistic(model, laplace) < HARMLESS_SCORE:
        return []
    p = model.layout.p
    reference, optimum = model.default_fit(1)
    if optimum.outcome != Outcome.CONVERGED:
        return []
    alone = Laplace(reference, optimum)
    estimates, errors = alone.mode[:p], alone.sd[:p]
    # A coefficient's variance is the sum of a part from the data and a part from the prior.
    root = alone.root[:p] @ alone.factor.T
    by_prior = np.sum(root @ reference.prior_precision(alone.centre) * root, axis=1)
    distances = np.abs(mean[:p] - estimates) / np.maximum(errors, sd[:p]) * (by_prior < errors**2 / 2)
    overruled = np.flatnonzero(distances > NormalDist().inv_cdf(1 - FALSE_ALARMS / (2 * p)))
    if not len(overruled):
        return []
    named = np.sort(overruled[np.argsort(-distances[overruled])[:MOST_NAMED]])
    listed = ", ".join(f"{names[j]} = {estimates[j]:.4g} (sd {errors[j]:.3g})" for j in named)
    if len(overruled) > len(named):
        listed += f", and so on for {len(overruled) - len(named)} more"
    return [
        f"The prior conflicts with the data, which alone give {listed}. A prior is in the units of the data, and "
        "covers the intercept too: widen it, or leave it out."
    ]


def _score_statistic(model: GLM, laplace: Laplace) -> float:
    """The squared distance from the mode to the likelihood's maximum, in standard errors. It needs no data."""
    p = model.layout.p
    _, gradient, hessian = model.log_prior()(laplace.centre)
    if not gradient[:p].any():
        return 0.0
    information = (hessian - laplace.internal_hessian)[:p, :p]
    try:
        return float(np.sum(np.linalg.solve(np.linalg.cholesky(information), gradient[:p]) ** 2))
    except np.linalg.LinAlgError:  # the data leave some direction free, and may still conflict along another
        return np.inf
