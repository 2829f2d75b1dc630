"""Says where a regression's given prior overrules its data.

What the data alone allow is taken from the Laplace fit under the default prior. Under a given prior that is right, the
two estimates differ by less than that fit's standard error, in root mean square.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from fastlap._core.optimise.newton import Optimum, Outcome
from fastlap._util.types import Array, Mask
from fastlap.engine.model.precision import DensePrecision
from fastlap.engine.results.answers import Answer
from fastlap.engine.results.laplace import Laplace
from fastlap.regression.linalg import quadratic_forms
from fastlap.regression.model.parts import Parts

FALSE_ALARMS = 0.01  # at most this share of the fits whose prior is right, by Bonferroni's bound
# A score statistic below this leaves every coefficient within two standard errors of what the data alone give.
HARMLESS_SCORE = 4.0
# An estimate is not the data's own if the default prior supplies this share of its precision, which is most of it.
MOST_FROM_DEFAULT_PRIOR = 0.5
MOST_NAMED = 8  # coefficients, so that the remark stays a few lines long
# A coefficient is named as moving a linear predictor if its part is this share of the largest. It is not critical.
LEAST_PART = 0.05
REMEDY = "A prior is in the units of the data, and covers the intercept too: widen it, or leave it out."


class _Estimates(NamedTuple):
    """What the data alone say of some linear functions of the coefficients."""

    values: Array
    variances: Array
    by_data: Mask  # False where the default prior says more than the data do


def prior_conflict(parts: Parts, names: list[str], laplace: Laplace | None, answer: Answer) -> list[str]:
    """A line that names each coefficient whose posterior mean lies outside what the data alone allow, if any does."""
    if parts.prior.default or (laplace is not None and _score_statistic(parts, laplace) < HARMLESS_SCORE):
        return []
    reference = parts.with_default_prior(threads=1)
    optimum = reference.mode(threads=1)
    if optimum.outcome != Outcome.CONVERGED:
        return []

    # Each coefficient, and then some rows' linear predictors, which show a conflict among collinear columns too.
    p = parts.data.layout.p
    rows = np.vstack([np.eye(p), parts.data.layout.sample])
    try:
        alone = _estimates(reference, optimum, rows)
    except np.linalg.LinAlgError:  # the data alone give no standard errors to judge by
        return []
    gaps = rows @ answer.mean[:p] - alone.values
    variances = np.maximum(alone.variances, quadratic_forms(rows, answer.cov[:p, :p]))
    limit = NormalDist().inv_cdf(1 - FALSE_ALARMS / (2 * len(rows))) ** 2
    with np.errstate(invalid="ignore"):  # a row of zeros
        excesses = np.where(alone.by_data, gaps**2 / variances / limit, 0)
    if excesses.max() <= 1:
        return []

    if excesses[:p].max() > 1:
        found = [f"{names[j]} = {alone.values[j]:.4g} (sd {alone.variances[j] ** 0.5:.3g})" for j in range(p)]
        return [f"The prior conflicts with the data, which alone give {_listed(found, excesses[:p])}. {REMEDY}"]
    worst = int(excesses.argmax())
    moves = np.abs(rows[worst] * gaps[:p])
    movers = _listed(names[:p], moves / (LEAST_PART * moves.max()))
    before, after = alone.values[worst], alone.values[worst] + gaps[worst]
    return [
        f"The prior conflicts with the data on {movers}: together these move a row's linear predictor from "
        f"{before:.4g} to {after:.4g}. {REMEDY}"
    ]


def _estimates(reference: Parts, optimum: Optimum, rows: Array) -> _Estimates:
    """Laplace's estimates of rows @ coefficients, at the mode of the model under its default prior."""
    padded = np.pad(rows, [(0, 0), (0, len(reference.dispersion.names))])
    shear, precision = reference.coordinates().shear, DensePrecision.from_hessian(optimum.hessian)
    loadings = precision.whiten_gradients(shear.inverse.of_rows(padded))
    variances = np.sum(loadings**2, axis=1)
    # With covariance C and prior precision P, the variance x' C x has the part x' C P C x from the prior.
    from_prior = quadratic_forms(precision.unwhiten(loadings), reference.log_prior().precision(optimum.point))
    return _Estimates(padded @ shear.apply(optimum.point), variances, from_prior < MOST_FROM_DEFAULT_PRIOR * variances)


def _listed(texts: list[str], excesses: Array) -> str:
    """Those whose excess is above 1, or the largest of them, in their own order."""
    count = int(np.count_nonzero(excesses > 1))
    largest = np.argsort(-excesses)[: min(count, MOST_NAMED)]
    listed = ", ".join(texts[j] for j in np.sort(largest))
    return listed if count <= MOST_NAMED else f"{listed} and {count - MOST_NAMED} more"


def _score_statistic(parts: Parts, laplace: Laplace) -> float:
    """The squared distance from the mode to the likelihood's maximum, in standard errors.

    It takes no pass over the data, because at the mode the likelihood's gradient is minus the prior's.
    """
    p = parts.data.layout.p
    _, prior_gradient, prior_hessian = parts.log_prior()(laplace.centre)
    if not prior_gradient[:p].any():
        return 0.0
    try:
        information = DensePrecision.from_hessian((laplace.internal_hessian - prior_hessian)[:p, :p])
    except np.linalg.LinAlgError:  # the data leave some direction free, and may still conflict along another
        return np.inf
    return float(np.sum(information.whiten_gradients(prior_gradient[:p]) ** 2))
