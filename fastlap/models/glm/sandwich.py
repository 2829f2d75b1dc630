"""The likelihood under sampling weights: normal, about the weighted estimate, with the sandwich covariance.

Weighted log-likelihoods add up to an estimate of the population's, so their maximum is right. Their curvature H is
not a precision, however, whatever the weights are scaled to. The estimate's covariance is H^-1 V H^-1, where V is the
variance of the weighted score, which the rows' own scores give (Binder, 1983).
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from fastlap._core.target import Target
from fastlap._linalg import inverse, lower_inverse
from fastlap._types import Array
from fastlap.families import Family, Gaussian, Response
from fastlap.models.blocks import as_matrix
from fastlap.models.glm.default_prior import is_wide
from fastlap.models.glm.layout import Layout
from fastlap.models.glm.rows import Rows
from fastlap.models.glm.shards import Shards
from fastlap.models.scales import Shear
from fastlap.priors.gaussian import GaussianForm

MAX_STEPS = 20
SETTLED = 0.02  # the steps end when they change the estimate by this many sds, and the variances by this share
LONGEST_STEP = 2.0  # in sds, so that a group with few events is not sent far past its estimate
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
        return Rows(matrix, Response(self.values, ones, ones, zeros)).likelihood(Gaussian(), 0.0, 1)


class _Fit(NamedTuple):
    """What a pass over the rows needs to know. `ratio` is the squared scores' sum over what the model expects."""

    family: Family
    log_dispersion: float
    coefficients: Array
    inverse_curvature: Array
    cov: Array
    ratio: float
    unit: float


def require_sandwich(family: Family, rows: Rows | Shards, layout: Layout) -> None:
    if family.hyper:
        raise ValueError(
            f"weight_kind='sampling' leaves {family} no likelihood from which to learn its Hyper. Give "
            f"{family.dispersion_name} a value."
        )
    if rows.n <= layout.p or is_wide(family, rows.response, layout):
        raise ValueError(
            f"weight_kind='sampling' takes its variances from the residuals, and {rows.n} rows leave too few for "
            f"{layout.p} coefficients. Use fewer columns."
        )


def sandwich(
    rows: Rows | Shards, family: Family, likelihood: Target, mode: Array, prior: GaussianForm, unit: float, threads: int
) -> NormalLikelihood:
    """`mode` is that of the weighted `likelihood` under the `prior`, and the weights have a mean of 1.

    The expansion is about the mode that the prior and the normal likelihood itself give. That is next to the weighted
    estimate wherever there is one, and is finite where there is none.
    """
    p = len(prior.mean)
    log_dispersion = float(mode[p]) if len(mode) > p else math.log(family.dispersion or 1)
    point, cov, ratio = mode[:p], None, 1.0
    for _ in range(MAX_STEPS):
        information = rows.information(family, log_dispersion, point, threads)
        seen = np.ix_(*[np.diagonal(information.matrix) > 0] * 2)
        inverse_curvature = np.zeros((p, p))
        inverse_curvature[seen] = inverse(information.matrix[seen])
        last = inverse_curvature if cov is None else cov
        fit = _Fit(family, log_dispersion, point, inverse_curvature, last, ratio, unit)
        variance, observed, expected = rows.summed(functools.partial(_score_variance, fit=fit))
        cov, ratio = inverse_curvature @ variance @ inverse_curvature, observed / expected
        whitening = lower_inverse(np.linalg.cholesky(variance[seen]))
        root = whitening @ information.matrix[seen[0][:, 0]]
        residuals = whitening @ information.score[seen[0][:, 0]]
        normal = NormalLikelihood(root, root @ point + residuals)

        gradient = residuals @ root - prior.precision @ (point - prior.mean)
        step = inverse(root.T @ root + prior.precision) @ gradient
        length = math.sqrt(step @ gradient)
        if length < SETTLED and np.allclose(np.diagonal(cov), np.diagonal(last), rtol=SETTLED, atol=0):
            break
        point = point + step / max(length / LONGEST_STEP, 1)
    return normal if len(mode) == p else _with_dispersion(normal, rows, likelihood, fit)


def _score_variance(rows: Rows, fit: _Fit) -> tuple[Array, float, float]:
    """V, the sum of the squared scores, and the sum that the model expects.

    A residual is shrunk by its row's leverage, and is enlarged again as in the jackknife. Where a coefficient rests on
    one row or on few events the residuals say nothing, so the model's own variance is added. Its share is the square
    of the leverage or of the linear predictor's variance, which is one over the number of events.
    """
    variance, observed, expected = np.zeros_like(fit.cov), 0.0, 0.0
    for x, response in rows.chunks(CHUNK_ENTRIES):
        scores, curvatures = (_derivatives(rows, fit, x, response, order) for order in (1, 2))
        leverages = np.clip(-curvatures * _quadratic_forms(fit.inverse_curvature, x), 0, 1)
        squares, by_model = (scores / (1 - np.minimum(leverages, MOST_LEVERAGE))) ** 2, -curvatures * response.weights
        doubts = np.clip(_quadratic_forms(fit.cov, x) / fit.unit**2, leverages, 1) ** 2
        scales = fit.ratio + doubts * max(1 - fit.ratio, 0)
        variance += (x * (squares + doubts * scales * by_model)) @ x.T
        observed, expected = observed + squares.sum(), expected + by_model.sum()
    return variance, observed, expected


def _with_dispersion(normal: NormalLikelihood, rows: Rows | Shards, likelihood: Target, fit: _Fit) -> NormalLikelihood:
    """The dispersion is orthogonal to the coefficients, so its own likelihood is only tempered by its design effect."""
    _, gradient, hessian = likelihood(np.append(fit.coefficients, fit.log_dispersion), 2)
    squares, weighted_squares, squared_weights, adjustment = rows.summed(lambda part: _dispersion_sums(part, fit))
    design_effect = max(weighted_squares / squares, squared_weights / rows.n)  # by its scores, and by Kish's rule
    curvature = max(-hessian[-1, -1], LEAST_CURVATURE)
    estimate = fit.log_dispersion + (gradient[-1] + adjustment) / curvature
    root = np.pad(normal.root, [(0, 1), (0, 1)])
    root[-1, -1] = math.sqrt(curvature / design_effect)
    return NormalLikelihood(root, np.append(normal.values, root[-1, -1] * estimate))


def _dispersion_sums(rows: Rows, fit: _Fit) -> Array:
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
        adjustments = (above - below) / (2 * LOG_STEP) * _quadratic_forms(fit.inverse_curvature, x) / 2
        sums += [squares.sum(), weights @ squares, weights @ weights, weights @ adjustments]
    return sums


def _derivatives(rows: Rows, fit: _Fit, x: Array, response: Response, order: int) -> Array:
    """Of each row's weighted log-likelihood, in its linear predictor."""
    eta, data = fit.coefficients @ x + response.offset, np.array(fit.family.columns(response))
    return rows.informing(fit.family).values(eta[None], data, np.array([fit.log_dispersion]), order)[0]


def _quadratic_forms(matrix: Array, x: Array) -> Array:
    return np.einsum("ji,ji->i", matrix @ x, x)
