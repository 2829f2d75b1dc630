"""The likelihood under sampling weights: normal, about the weighted estimate, with the sandwich covariance.

Weighted log-likelihoods add up to an estimate of the population's, so their maximum is right. Their curvature H is
not a precision, however, whatever the weights are scaled to. The estimate's covariance is H^-1 V H^-1, where V is the
variance of the weighted score, which the rows' own scores give.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastlap._core.optimise.newton import Optimum, Outcome
from fastlap._core.targets.target import Target
from fastlap._util.checks import LARGEST
from fastlap._util.linalg import jittered, lower_inverse
from fastlap._util.types import Array
from fastlap.engine.cumulants.blocks import as_matrix
from fastlap.engine.model.coordinates import Shear
from fastlap.engine.model.precision import DensePrecision
from fastlap.errors import InferenceError
from fastlap.families import Family, Response
from fastlap.families.gaussian import least_squares_target
from fastlap.regression.data.dask_rows import AnyRows
from fastlap.regression.data.rows import Rows
from fastlap.regression.default_prior.placement import SPARE_OBSERVATIONS, DefaultPrior
from fastlap.regression.linalg import quadratic_forms

MAX_STEPS = 100  # it only stops a search that will not settle, and so is not critical
MAX_HALVINGS = 100  # of a step that overflows, which leave nothing of it
SETTLED = 0.02  # sds by which the last step moves the estimate: a fifth of the error that `fit` allows a mean
# A step is cut to the longer of these two, so that a group with few events is not sent far past its estimate. They
# trade that risk against the number of steps, and do not change where the steps end.
LONGEST_IN_SDS = 2.0
LONGEST_IN_PRIOR_SDS = 0.4
# V moves with the estimate, which can make whole steps swing to and fro. So they are halved each time that they turn
# back, and otherwise recover by this factor, which is smaller so that a swing dies out.
DAMPING_RECOVERY = 1.2
# The most leverage that a residual is enlarged for, which is then by 2.5. Beyond it a residual says too little, and the
# model's own variance takes over.
MOST_LEVERAGE = 0.6
LOG_STEP = 1e-3  # for central differences in a family's parameter, whose error of about its square is ample
LEAST_CURVATURE = 0.1  # in the log dispersion, whose likelihood may be level or convex. Its prior's is about 1
CHUNK_ENTRIES = 2**18  # of X at a time: 2 MB, which is enough to hide Python's overhead


class NormalLikelihood(NamedTuple):
    """-|root @ v - values|^2 / 2, where v is the coefficients and then any unknown parameters."""

    root: Array
    values: Array

    def through(self, shear: Shear) -> "NormalLikelihood":
        """The same function of the coordinates that the shear leads to."""
        return NormalLikelihood(shear.of_rows(self.root), self.values)

    def target(self) -> Target:
        offsets, weights = np.zeros(len(self.values)), np.ones(len(self.values))
        return least_squares_target(as_matrix(self.root, np.zeros(self.root.shape[1]), [offsets, weights, self.values]))


class _Estimate(NamedTuple):
    """Where the rows are evaluated."""

    family: Family
    parameters: Array
    coefficients: Array

    def derivatives(self, rows: Rows, x: Array, response: Response, order: int) -> Array:
        """The derivative of this order in eta of each weighted log-likelihood, in a chunk of the rows."""
        eta = self.coefficients @ x + response.offset
        data = np.array(self.family.columns(response))
        compiled = self.family.compile_information(rows.response)
        return compiled.values(eta[None], data, self.parameters[None], order)[0]

    def parameter_scores(self, rows: Rows, x: Array, response: Response, indices: Sequence[int]) -> Array:
        """The derivative of each weighted log-likelihood in each of these parameters, of shape (indices, rows)."""

        def log_likelihoods(index: int, step: float) -> Array:
            moved = self._replace(parameters=self.parameters + step * (np.arange(len(self.parameters)) == index))
            dispersion = math.exp(moved.parameters[-1]) if self.family.dispersion_name else None
            constants = self.family.log_constants(response, dispersion)
            return moved.derivatives(rows, x, response, 0) + response.weights * constants

        # A step must not reach the next cut.
        step = LOG_STEP * np.diff(self.parameters, prepend=0).min(initial=1) if self.family.has_cuts else LOG_STEP
        changes = [log_likelihoods(index, step) - log_likelihoods(index, -step) for index in indices]
        return np.reshape(changes, (len(indices), len(response.y))) / (2 * step)


def require_no_hyper(family: Family) -> None:
    if family.hyper:
        raise ValueError(
            f"weight_kind='sampling' leaves {family} no likelihood from which to learn its Hyper. Give "
            f"{family.dispersion_name} a value."
        )


def sandwich(
    rows: AnyRows,
    family: Family,
    likelihood: Target,
    optimum: Optimum,
    default: DefaultPrior,
    unit: float,
    threads: int,
) -> NormalLikelihood:
    """`optimum` is that of the weighted `likelihood` under the `default` prior, and the weights have a mean of 1.

    The expansion is about the mode that the prior and the normal likelihood itself give. That is next to the weighted
    estimate wherever there is one, and is finite where there is none. `unit` is that of the family's null fit.
    """
    _require_residuals(rows, family, optimum, default.rank)
    prior, p = default.internal, len(default.start)
    inferred = optimum.point[p:]  # the log dispersion, if it is a coordinate
    estimate = _Estimate(family, family.parameters_at(optimum.point, p), optimum.point[:p])
    if family.other_parameters or (family.infers_dispersion and family.dispersion_moves_coefficients):
        return _joint_sandwich(rows, estimate, likelihood, optimum.point, unit, threads)

    damping, last_step = 1.0, np.zeros(p)
    for _ in range(MAX_STEPS):
        root, whitened_score, inverse_curvature = _expansion(rows, estimate, unit, threads)
        gradient = whitened_score @ root - prior.precision @ (estimate.coefficients - prior.mean)
        step = DensePrecision.from_matrix(jittered(root.T @ root + prior.precision)).solve(gradient)
        in_sds = math.sqrt(abs(step @ gradient))
        spacing = float(np.linalg.norm(root * np.spacing(estimate.coefficients)))  # in sds. It matters far from zero
        if in_sds < SETTLED + spacing:
            normal = NormalLikelihood(root, root @ estimate.coefficients + whitened_score)
            return _with_dispersion(normal, rows, likelihood, estimate, inverse_curvature) if len(inferred) else normal

        in_prior_sds = math.sqrt(step @ prior.precision @ step)
        excess = min(in_sds / LONGEST_IN_SDS, in_prior_sds / LONGEST_IN_PRIOR_SDS)
        turned_back = last_step @ gradient < 0
        damping = damping / 2 if turned_back else min(DAMPING_RECOVERY * damping, 1)
        last_step = damping * step / max(excess, 1)
        for _ in range(MAX_HALVINGS):  # while a far row overflows
            if likelihood(np.append(estimate.coefficients + last_step, inferred), 0)[0] > -LARGEST:
                break
            last_step /= 2
        estimate = estimate._replace(coefficients=estimate.coefficients + last_step)
    raise InferenceError(
        "The estimate under these sampling weights does not settle, as when a few rows hold nearly all the weight. "
        "Trim the weights, or use fewer columns."
    )


def _require_residuals(rows: AnyRows, family: Family, optimum: Optimum, rank: int) -> None:
    if rows.n <= rank + SPARE_OBSERVATIONS:
        raise ValueError(
            f"weight_kind='sampling' takes its variances from the residuals, and {rows.n} rows leave too few for "
            f"{rank} coefficients. Use fewer columns."
        )
    if not rank:
        raise ValueError("Every column of X is zero, so there is nothing to estimate. Add a predictor or an intercept.")
    if optimum.outcome != Outcome.CONVERGED:
        remedy = "Use fewer columns."
        if family.infers_dispersion:
            remedy = f"Give the dispersion a value, as in {type(family).__name__}({family.dispersion_name}=...)."
        raise InferenceError(
            "weight_kind='sampling' takes its variances from the residuals, and the weighted fit has no mode, as when "
            f"X fits y exactly. {remedy}"
        )


def _expansion(rows: AnyRows, estimate: _Estimate, unit: float, threads: int) -> tuple[Array, Array, Array]:
    """V^-1/2 H, V^-1/2 times the score, and H^-1, at this estimate. The first is a root of the sandwich's precision."""
    information = rows.information(estimate.family, estimate.parameters, estimate.coefficients, threads)
    inverse_curvature = _inverse_where_seen(information.matrix)
    variance = _summed_variance(rows, estimate, inverse_curvature, unit)
    seen = np.diagonal(information.matrix) > 0
    whitening = lower_inverse(np.linalg.cholesky(jittered(variance[np.ix_(seen, seen)])))
    return whitening @ information.matrix[seen], whitening @ information.score[seen], inverse_curvature


def _joint_sandwich(
    rows: AnyRows, estimate: _Estimate, likelihood: Target, mode: Array, unit: float, threads: int
) -> NormalLikelihood:
    """Parameters such as cuts are not orthogonal to the coefficients, so all share one sandwich, about the mode."""
    family, p = estimate.family, len(estimate.coefficients)
    _, score, hessian = likelihood(mode, 2)
    information = rows.information(family, estimate.parameters, estimate.coefficients, threads)
    unknown = np.flatnonzero(np.isnan(family.known_parameters)).tolist()
    variance = _summed_variance(rows, estimate, _inverse_where_seen(information.matrix), unit, unknown)
    if not family.has_cuts:  # near a bound the scores all but vanish, so their variance is at least the model's
        own = np.arange(p, len(mode))
        variance[own, own] = np.maximum(variance[own, own], -hessian[own, own])
    seen = np.diagonal(variance) > 0
    whitening = lower_inverse(np.linalg.cholesky(jittered(variance[np.ix_(seen, seen)])))
    root = -whitening @ hessian[seen]
    return NormalLikelihood(root, root @ mode + whitening @ score[seen])


def _summed_variance(
    rows: AnyRows, estimate: _Estimate, inverse_curvature: Array, unit: float, parameters: Sequence[int] = ()
) -> Array:
    """V, for the coefficients and then these of the family's parameters."""
    unweighted, observed, expected = rows.summed(functools.partial(_unweighted_information, estimate=estimate))
    return rows.summed(
        functools.partial(
            _score_variance,
            estimate=estimate,
            inverse_curvature=inverse_curvature,
            inverse_events=_inverse_where_seen(unweighted) / unit**2,
            ratio=observed / expected,
            parameters=parameters,
        )
    )


def _inverse_where_seen(matrix: Array) -> Array:
    """The inverse, in which the rows and columns of aliased predictors are zero, as they are in the matrix."""
    seen = np.diagonal(matrix) > 0
    result = np.zeros_like(matrix)
    result[np.ix_(seen, seen)] = DensePrecision.from_matrix(jittered(matrix[np.ix_(seen, seen)])).dense_covariance()
    return result


def _unweighted_information(rows: Rows, estimate: _Estimate) -> tuple[Array, float, float]:
    """What the sample holds without its weights, which for a group is about its number of events.

    It is the mean of the rows' squared scores and their information. After it come the sum of the squared weighted
    scores, and what the model expects of that sum.
    """
    matrix = np.zeros((rows.matrix.p, rows.matrix.p))
    observed = expected = 0.0
    for _, x, response in rows.chunks(CHUNK_ENTRIES):
        weights = response.weights
        scores = estimate.derivatives(rows, x, response, 1) / weights
        curvatures = estimate.derivatives(rows, x, response, 2) / weights
        matrix += (x * ((scores**2 - curvatures) / 2)) @ x.T
        observed += float(weights**2 @ scores**2)
        expected -= float(weights**2 @ curvatures)
    return matrix, observed, expected


def _score_variance(
    rows: Rows,
    estimate: _Estimate,
    inverse_curvature: Array,
    inverse_events: Array,
    ratio: float,
    parameters: Sequence[int],
) -> Array:
    """V. `ratio` is that of the squared scores to what the model expects, which weights that depend on y can lower.

    A residual is shrunk by its row's leverage, and is enlarged again as in the jackknife. Where a coefficient rests on
    one row or on few events the residuals say nothing, so the model's own variance is added. Its share is the square
    of the leverage or of x' inverse_events x, which is one over the number of events that the row's fit rests on.
    """
    p = len(inverse_curvature)
    variance = np.zeros((p + len(parameters),) * 2)
    for _, x, response in rows.chunks(CHUNK_ENTRIES):
        scores = estimate.derivatives(rows, x, response, 1)
        curvatures = estimate.derivatives(rows, x, response, 2)
        leverages = np.clip(-curvatures * quadratic_forms(x.T, inverse_curvature), 0, 1)
        enlargements = (1 - np.minimum(leverages, MOST_LEVERAGE)) ** -2
        by_model = -curvatures * response.weights
        shares = np.clip(quadratic_forms(x.T, inverse_events), leverages, 1) ** 2
        # The model's variance is scaled by the ratio. But where it is all that there is, it is not scaled down.
        scales = ratio + shares * max(1 - ratio, 0)
        variance[:p, :p] += (x * (enlargements * scores**2 + shares * scales * by_model)) @ x.T
        own = estimate.parameter_scores(rows, x, response, parameters)
        variance[p:, :p] += (own * (enlargements * scores)) @ x.T
        variance[p:, p:] += (own * enlargements) @ own.T
    variance[:p, p:] = variance[p:, :p].T
    return variance


def _with_dispersion(
    normal: NormalLikelihood, rows: AnyRows, likelihood: Target, estimate: _Estimate, inverse_curvature: Array
) -> NormalLikelihood:
    """The dispersion is orthogonal to the coefficients, so its own likelihood is only tempered by its design effect."""
    _, gradient, hessian = likelihood(np.append(estimate.coefficients, estimate.parameters), 2)
    squares, weighted_squares, squared_weights, adjustment = rows.summed(
        lambda part: _dispersion_sums(part, estimate, inverse_curvature)
    )
    design_effect = max(weighted_squares / squares, squared_weights / rows.n)  # by its scores, and by Kish's rule
    curvature = max(-hessian[-1, -1], LEAST_CURVATURE)
    log_dispersion = estimate.parameters[-1] + (gradient[-1] + adjustment) / curvature
    root = np.pad(normal.root, [(0, 1), (0, 1)])
    root[-1, -1] = math.sqrt(curvature / design_effect)
    return NormalLikelihood(root, np.append(normal.values, root[-1, -1] * log_dispersion))


def _dispersion_sums(rows: Rows, estimate: _Estimate, inverse_curvature: Array) -> Array:
    """Sums of w s^2, w^2 s^2 and w^2, where s is a row's score in the log dispersion, and then an adjustment.

    That is Cox and Reid's adjustment of the score, for what fitting the coefficients takes from the residuals.
    """
    below = estimate._replace(parameters=estimate.parameters - LOG_STEP)
    above = estimate._replace(parameters=estimate.parameters + LOG_STEP)
    sums = np.zeros(4)
    for _, x, response in rows.chunks(CHUNK_ENTRIES):
        weights = response.weights
        scores = estimate.parameter_scores(rows, x, response, [0])[0] / weights
        squares = weights * scores**2
        curvature_changes = above.derivatives(rows, x, response, 2) - below.derivatives(rows, x, response, 2)
        adjustments = curvature_changes / (2 * LOG_STEP) * quadratic_forms(x.T, inverse_curvature) / 2
        sums += [squares.sum(), weights @ squares, weights @ weights, weights @ adjustments]
    return sums
