"""Says where a GLM's given prior overrules its data."""

from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from fastlap._core.targets.target import Prior
from fastlap._util.types import Array
from fastlap.engine.results.answers import Answer
from fastlap.engine.results.laplace import Laplace
from fastlap.regression.data.layout import Layout

FALSE_ALARMS = 0.01  # at most this share of the fits whose prior is right
# A score statistic below this leaves every coefficient within two standard errors of what the data alone give.
HARMLESS_SCORE = 4.0
MOST_NAMED = 8
LEAST_PART = 0.05  # of the largest, in what moves a linear predictor, for a coefficient to be named


def prior_conflict(
    names: list[str],
    layout: Layout,
    log_prior: Prior,
    laplace: Laplace | None,
    answer: Answer,
    fit_by_data_alone: Callable[[], tuple[Laplace, Array] | None],
) -> list[str]:
    """A line that names each coefficient whose posterior mean lies outside what the data alone allow, if any does.

    The data alone are the Laplace fit under the default prior, for whatever it leaves to them. Under a
    prior that is right, the two estimates differ by less than that fit's standard error, in root mean square.
    """
    if laplace is not None and _score_statistic(log_prior, layout.p, laplace) < HARMLESS_SCORE:
        return []
    if (reference := fit_by_data_alone()) is None:
        return []
    (alone, default_precision), p, mean, cov = reference, layout.p, answer.mean, answer.cov
    # Each coefficient, and then some rows' linear predictors, which show a conflict among collinear columns too.
    rows = np.vstack([np.eye(p), layout.sample])
    estimates, loadings = rows @ alone.mode[:p], rows @ alone.root[:p]
    variances, gaps = np.sum(loadings**2, axis=1), rows @ mean[:p] - estimates
    by_prior = _forms(loadings, alone.factor.T @ default_precision @ alone.factor)
    limit = NormalDist().inv_cdf(1 - FALSE_ALARMS / (2 * len(rows))) ** 2
    with np.errstate(invalid="ignore"):  # a row of zeros
        excesses = gaps**2 / np.maximum(variances, _forms(rows, cov[:p, :p])) / limit
    excesses[~(by_prior < variances / 2)] = 0
    if excesses.max() <= 1:
        return []
    if excesses[:p].max() > 1:
        found = [f"{names[j]} = {estimates[j]:.4g} (sd {variances[j] ** 0.5:.3g})" for j in range(p)]
        conflict = f"The prior conflicts with the data, which alone give {_listed(found, excesses[:p])}."
    else:
        worst = int(excesses.argmax())
        parts = np.abs(rows[worst] * gaps[:p])
        conflict = (
            f"The prior conflicts with the data on {_listed(names[:p], parts / (LEAST_PART * parts.max()))}: together "
            f"these move a row's linear predictor from {estimates[worst]:.4g} to {estimates[worst] + gaps[worst]:.4g}."
        )
    return [f"{conflict} A prior is in the units of the data, and covers the intercept too: widen it, or leave it out."]


def _forms(rows: Array, matrix: Array) -> Array:
    return np.sum(rows @ matrix * rows, axis=1)


def _listed(texts: list[str], excesses: Array) -> str:
    """Those whose excess is above 1, or the largest of them, in their own order."""
    count = int(np.count_nonzero(excesses > 1))
    listed = ", ".join(texts[j] for j in np.sort(np.argsort(-excesses)[: min(count, MOST_NAMED)]))
    return listed if count <= MOST_NAMED else f"{listed} and {count - MOST_NAMED} more"


def _score_statistic(log_prior: Prior, p: int, laplace: Laplace) -> float:
    """The squared distance from the mode to the likelihood's maximum, in standard errors. It needs no data."""
    _, gradient, hessian = log_prior(laplace.centre)
    if not gradient[:p].any():
        return 0.0
    information = (hessian - laplace.internal_hessian)[:p, :p]
    try:
        return float(np.sum(np.linalg.solve(np.linalg.cholesky(information), gradient[:p]) ** 2))
    except np.linalg.LinAlgError:  # the data leave some direction free, and may still conflict along another
        return np.inf
