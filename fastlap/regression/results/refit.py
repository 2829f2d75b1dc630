"""A row's predictive density without it, by fitting the model again.

That density is the ratio of the two models' evidences. It is read from their draws if those overlap well.
"""

import numpy as np

from fastlap._util.linalg import LOG_2PI
from fastlap._util.types import Array, Indices
from fastlap.engine.fit import fit
from fastlap.engine.model.user_model import UserModel
from fastlap.engine.results.posterior import Posterior
from fastlap.errors import InferenceError
from fastlap.regression.model.glm import GLM
from fastlap.regression.model.pointwise import row_log_likelihoods
from fastlap.regression.results.cases import Cases

# Bridge sampling from N effective draws has the variance (1 / overlap - 2) / N. At this overlap its error is about
# 0.03, as is that of a ratio of two estimated evidences.
GOOD_OVERLAP = 0.25
LEAST_OVERLAP = 0.01  # below which Laplace's ratio is better, if the prior is improper and there is no other


def by_refitting(posterior: Posterior, model: GLM, cases: Cases, row: int, share: float) -> tuple[float, float]:
    """log E[likelihood^share] of one of the fitted rows, without that share of its weight and with it."""
    from scipy.special import logsumexp

    refit = fit_without(model.with_less_weight(row, share), model, row)
    without, within = (
        log_likelihoods_at(result._answer.points, model, cases, np.array([row]), np.array([share]))[:, 0]
        for result in (refit, posterior)
    )
    ratio, overlap = bridge(without, within)
    if overlap < GOOD_OVERLAP or posterior.method == refit.method == "exact":
        if posterior.log_evidence is not None and refit.log_evidence is not None and posterior.method != "laplace":
            ratio = posterior.log_evidence - refit.log_evidence
        elif overlap < LEAST_OVERLAP and posterior.laplace and refit.laplace:
            ratio = _laplace_log_mass(posterior) - _laplace_log_mass(refit)
    return ratio, float(logsumexp(within) - np.log(len(within)))


def fit_without(lighter: UserModel, model: GLM, row: int) -> Posterior:
    """The fit of a model from which some of this row of `model` has been taken."""
    try:
        return fit(lighter, rng=row, progress=False)
    except InferenceError as error:
        kept = model.pointwise().rows.kept
        position = row if kept is None else kept[row]
        raise InferenceError(f"loo cannot fit the model without the row at position {position}. {error}") from None


def log_likelihoods_at(draws: Array, model: GLM, cases: Cases, rows: Indices, shares: Array) -> Array:
    """Those of the fitted rows at these positions, with `shares` as their weights, in shape (draws, rows)."""
    family, p = model.family, model.layout.p
    response = model.response.at(rows)._replace(weights=shares)
    eta = draws[:, :p] @ cases.dense_design_at(rows).T + response.offset
    return row_log_likelihoods(family, family.compile(model.response), response, eta, family.parameters_in(draws, p))


def bridge(without: Array, within: Array) -> tuple[float, float]:
    """Bennett's estimate of the log ratio, from the row's log-likelihood in each posterior's draws, and its overlap."""
    from scipy.optimize import brentq
    from scipy.special import expit

    def imbalance(ratio: float) -> float:
        return float(expit(without - ratio).mean() - expit(ratio - within).mean())

    finite = np.concatenate([values[np.isfinite(values)] for values in (without, within)])
    low, high = finite.min() - 50, finite.max() + 50
    ratio = brentq(imbalance, low, high, maxiter=2000) if imbalance(low) > 0 > imbalance(high) else low
    return ratio, float(expit(ratio - within).mean())


def _laplace_log_mass(posterior: Posterior) -> float:
    """Laplace's log evidence, which under an improper prior has a meaning only in a ratio."""
    laplace = posterior.laplace
    assert laplace is not None
    log_volume = (len(laplace.mode) * LOG_2PI - laplace.internal_precision.log_determinant) / 2
    return laplace.value + laplace.model.log_constant + log_volume
