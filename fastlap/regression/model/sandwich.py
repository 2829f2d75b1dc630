"""The likelihood under sampling weights: normal, about the weighted estimate, with the sandwich covariance.

Weighted log-likelihoods add up to an estimate of the population's, so their maximum is right. Their curvature H is
not a precision, however, whatever the weights are scaled to. The estimate's covariance is H^-1 V H^-1, where V is the
variance of the weighted score, which the rows' own scores give.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from fastlap._core.optimise.newton import Optimum, Outcome
from fastlap._core.targets.target import Target
from fastlap._util.checks import LARGEST
from fastlap._util.linalg import inverse, jittered, lower_inverse, solve_definite
from fastlap._util.types import Array
from fastlap.engine.cumulants.blocks import as_matrix
from fastlap.engine.model.coordinates import Shear
from fastlap.errors import InferenceError
from fastlap.families import Family, Response
from fastlap.families.gaussian import least_squares_target
from fastlap.regression.data.dask_rows import DaskRows
from fastlap.regression.data.rows import Rows
from fastlap.regression.default_prior.placement import SPARE_OBSERVATIONS, DefaultPrior

MAX_STEPS = 100
SETTLED = 0.02  # the steps end when they change the estimate by this many sds
# A step is cut to the longer of these, so that a group with few events is not sent far past its estimate.
LONGEST_IN_SDS, LONGEST_IN_PRIOR_SDS = 2.0, 0.4
MOST_LEVERAGE = 0.6  # that a residual is enlarged for; beyond it the model's own variance takes over
LOG_STEP = 1e-3  # for differences in the log dispersion
LEAST_CURVATURE = 0.1  # in the log dispersion, whose likelihood may be level or convex. Its prior's is about 1
CHUNK_ENTRIES = 2**18


class NormalLikelihood(NamedTuple):
    """-|root @ v - values|^2 / 2, where v is the coefficients and then any log dispersion."""

    root: Array
    values: Array

    def through(self, shear: Shear) -> "NormalLikelihood":
        """The same for the coordinates that the shear leads to."""
        return NormalLikelihood(shear.of_rows(self.root), self.values)

    def target(self) -> Target:
        zeros, ones = np.zeros(len(self.values)), np.ones(len(self.values))
        matrix = as_matrix(self.root, np.zeros(self.root.shape[1]), [zeros, ones, self.values])
        return least_squares_target(matrix)


class _Fit(NamedTuple):
    """Where the rows are evaluated."""

    family: Family
    log_dispersion: float
    coefficients: Array


def require_no_hyper(family: Family) -> None:
    if family.hyper:
        raise ValueError(
            f"weight_kind='sampling' leaves {family} no likelihood from which to learn its Hyper. Give "
            f"{family.dispersion_name} a value."
        )


def sandwich(
    rows: Rows | DaskRows,
    family: Family,
    likelihood: Target,
    optimum: Optimum,
    default: DefaultPrior,
    unit: float,
    threads: int,
) -> NormalLikelihood:
    """`optimum` is that of the weighted `likelihood` under the `default` prior, and the weights have a mean of 1.

    The expansion is about the mode that the prior and the normal likelihood itself give. That is next to the weighted
    estimate wherever there is one, and is finite where there is none.
    """
    if rows.n <= default.rank + SPARE_OBSERVATIONS:
        raise ValueError(
            f"weight_kind='sampling' takes its variances from the residuals, and {rows.n} rows leave too few for "
            f"{default.rank} coefficients. Use fewer columns."
        )
    if not default.rank:
        raise ValueError("Every column of X is zero, so there is nothing to estimate. Add a predictor or an intercept.")
    if optimum.outcome != Outcome.CONVERGED:
        remedy = "Use fewer columns."
        if family.infers_dispersion:
            remedy = f"Give the dispersion a value, as in {type(family).__name__}({family.dispersion_name}=...)."
        raise InferenceError(
            "weight_kind='sampling' takes its variances from the residuals, and the weighted fit has no mode, as when "
            f"X fits y exactly. {remedy}"
        )
    prior, p, mode = default.internal, len(default.start), optimum.point
    fit = _Fit(family, float(mode[p]) if len(mode) > p else math.log(family.dispersion or 1), mode[:p])
    damping, last_step = 1.0, np.zeros(p)
    for _ in range(MAX_STEPS):
        information = rows.information(family, fit.log_dispersion, fit.coefficients, threads)
        seen, inverse_curvature = np.diagonal(information.matrix) > 0, _inverse_where_seen(information.matrix)
        sample_information, observed, expected = rows.summed(functools.partial(_sample_information, fit=fit))
        doubt = _inverse_where_seen(sample_information) / unit**2
        terms: dict[str, Any] = {"inverse_curvature": inverse_curvature, "doubt": doubt, "ratio": observed / expected}
        variance = rows.summed(functools.partial(_score_variance, fit=fit, **terms))

        whitening = lower_inverse(np.linalg.cholesky(jittered(variance[np.ix_(seen, seen)])))
        root, residuals = whitening @ information.matrix[seen], whitening @ information.score[seen]
        gradient = residuals @ root - prior.precision @ (fit.coefficients - prior.mean)
        step = solve_definite(jittered(root.T @ root + prior.precision), gradient)
        length = math.sqrt(abs(step @ gradient))
        if length < SETTLED:
            normal = NormalLikelihood(root, root @ fit.coefficients + residuals)
            return normal if len(mode) == p else _with_dispersion(normal, rows, likelihood, fit, inverse_curvature)
        excess = min(length / LONGEST_IN_SDS, math.sqrt(step @ prior.precision @ step) / LONGEST_IN_PRIOR_SDS)
        # V moves with the estimate, which can make whole steps swing to and fro.
        damping = damping / 2 if last_step @ gradient < 0 else min(1.2 * damping, 1)
        last_step = damping * step / max(excess, 1)
        for _ in range(MAX_STEPS):  # halved while a far row overflows
            if likelihood(np.append(fit.coefficients + last_step, mode[p:]), 0)[0] > -LARGEST:
                break
            last_step /= 2
        fit = fit._replace(coefficients=fit.coefficients + last_step)
    raise InferenceError(
        "The estimate under these sampling weights does not settle, as when a few rows hold nearly all the weight. "
        "Trim the weights, or use fewer columns."
    )


def _inverse_where_seen(matrix: Array) -> Array:
    """Aliased columns are zero, and stay so."""
    seen, result = np.ix_(*[np.diagonal(matrix) > 0] * 2), np.zeros_like(matrix)
    result[seen] = inverse(jittered(matrix[seen]))
    return result


def _sample_information(rows: Rows, fit: _Fit) -> tuple[Array, float, float]:
    """What the rows hold without their weights: the mean of their squared scores and their information, which for a
    group is about its number of events. Then the sum of the squared weighted scores, and what the model expects of it.
    """
    matrix, observed, expected = np.zeros((len(fit.coefficients),) * 2), 0.0, 0.0
    for x, response in rows.chunks(CHUNK_ENTRIES):
        weights = response.weights
        scores, curvatures = (_derivatives(rows, fit, x, response, order) / weights for order in (1, 2))
        matrix += (x * ((scores**2 - curvatures) / 2)) @ x.T
        observed, expected = observed + float(weights**2 @ scores**2), expected - float(weights**2 @ curvatures)
    return matrix, observed, expected


def _score_variance(rows: Rows, fit: _Fit, inverse_curvature: Array, doubt: Array, ratio: float) -> Array:
    """V. `ratio` is that of the squared scores to what the model expects, which weights that depend on y can lower.

    A residual is shrunk by its row's leverage, and is enlarged again as in the jackknife. Where a coefficient rests on
    one row or on few events the residuals say nothing, so the model's own variance is added. Its share is the square
    of the leverage or of x' doubt x, which is one over the number of events.
    """
    variance = np.zeros_like(doubt)
    for x, response in rows.chunks(CHUNK_ENTRIES):
        scores, curvatures = (_derivatives(rows, fit, x, response, order) for order in (1, 2))
        leverages = np.clip(-curvatures * _quadratic_forms(inverse_curvature, x), 0, 1)
        squares, by_model = (scores / (1 - np.minimum(leverages, MOST_LEVERAGE))) ** 2, -curvatures * response.weights
        shares = np.clip(_quadratic_forms(doubt, x), leverages, 1) ** 2
        variance += (x * (squares + shares * (ratio + shares * max(1 - ratio, 0)) * by_model)) @ x.T
    return variance


def _with_dispersion(
    normal: NormalLikelihood, rows: Rows | DaskRows, likelihood: Target, fit: _Fit, inverse_curvature: Array
) -> NormalLikelihood:
    """The dispersion is orthogonal to the coefficients, so its own likelihood is only tempered by its design effect."""
    _, gradient, hessian = likelihood(np.append(fit.coefficients, fit.log_dispersion), 2)
    squares, weighted_squares, squared_weights, adjustment = rows.summed(
        lambda part: _dispersion_sums(part, fit, inverse_curvature)
    )
    design_effect = max(weighted_squares / squares, squared_weights / rows.n)  # by its scores, and by Kish's rule
    curvature = max(-hessian[-1, -1], LEAST_CURVATURE)
    estimate = fit.log_dispersion + (gradient[-1] + adjustment) / curvature
    root = np.pad(normal.root, [(0, 1), (0, 1)])
    root[-1, -1] = math.sqrt(curvature / design_effect)
    return NormalLikelihood(root, np.append(normal.values, root[-1, -1] * estimate))


def _dispersion_sums(rows: Rows, fit: _Fit, inverse_curvature: Array) -> Array:
    """With s the score in the log dispersion: sum w s^2, sum w^2 s^2 and sum w^2. Then Cox and Reid's adjustment of
    the score, for what fitting the coefficients takes from the residuals.
    """
    sums, sides = (
        np.zeros(4),
        [fit._replace(log_dispersion=fit.log_dispersion + step) for step in (-LOG_STEP, LOG_STEP)],
    )
    for x, response in rows.chunks(CHUNK_ENTRIES):
        weights = response.weights
        below, above = (
            _derivatives(rows, side, x, response, 0) / weights
            + fit.family.log_constants(response, math.exp(side.log_dispersion))
            for side in sides
        )
        squares = weights * ((above - below) / (2 * LOG_STEP)) ** 2
        below, above = (_derivatives(rows, side, x, response, 2) for side in sides)
        adjustments = (above - below) / (2 * LOG_STEP) * _quadratic_forms(inverse_curvature, x) / 2
        sums += [squares.sum(), weights @ squares, weights @ weights, weights @ adjustments]
    return sums


def _derivatives(rows: Rows, fit: _Fit, x: Array, response: Response, order: int) -> Array:
    """Of each row's weighted log-likelihood, in its linear predictor."""
    eta, data = fit.coefficients @ x + response.offset, np.array(fit.family.columns(response))
    return fit.family.compile_information(rows.response).values(eta[None], data, np.array([fit.log_dispersion]), order)[
        0
    ]


def _quadratic_forms(matrix: Array, x: Array) -> Array:
    return np.einsum("ji,ji->i", matrix @ x, x)
