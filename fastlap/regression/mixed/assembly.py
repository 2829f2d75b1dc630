"""Puts a mixed model together from its data. The sizes of its smooths, and some default priors, each take a fit."""

import math

import numpy as np

from fastlap._core.mixed.surrogate import Conditional
from fastlap._util.threads import thread_count
from fastlap._util.types import Array
from fastlap.regression.data.reading import RegressionData
from fastlap.regression.data.rows import Rows
from fastlap.regression.formula import MixedPredictors
from fastlap.regression.formula.smooths import Smooth
from fastlap.regression.mixed.expansion import Point, Problem
from fastlap.regression.mixed.growth import Growing, Residuals
from fastlap.regression.mixed.scales import Scales, centre_slopes, terms_of
from fastlap.regression.mixed.settling import Settled, first_guess, settle
from fastlap.regression.mixed.structure import MAX_TAIL, Structure
from fastlap.regression.model.dispersion import dispersion_of
from fastlap.regression.model.named_priors import GivenPrior
from fastlap.regression.model.parts import Parts, assemble

# The default prior on the coefficients is placed without the effects, and then made this much wider. Coefficients given
# the groups are larger than those across them, and one that varies only between groups rests on few observations.
WIDENING = 4
# While they are being placed, the priors on a precision and on the gaps between cuts are this much wider.
PRECISION_WIDENING, GAP_WIDENING = 1e6, 10
CARRIED_ROWS = 2000  # at which a grown smooth is matched to the last, for a start


def assemble_mixed(
    data: RegressionData, prior: GivenPrior, scale_prior: GivenPrior, threads: int
) -> tuple[Problem, Settled, list[float]]:
    """The posterior, an expansion in its bulk, and each term's effective dimension there."""
    predictors = data.predictors
    assert isinstance(predictors, MixedPredictors)
    _require_supported(data, predictors)
    placed = assemble(data, data.family, prior, threads, WIDENING)
    if hypers := [*placed.dispersion.hypers, *placed.prior.public.hypers]:
        raise ValueError(f"A mixed model takes no {hypers[0]!r} in its family or its prior. Give a number instead.")
    weights, values, rows = data.rows.response.weights, predictors.fitted_values, placed.likelihood.design.rows
    assert isinstance(rows, Rows)
    for grouping, (_, columns) in zip(predictors.groupings, values.groups, strict=True):
        centre_slopes(grouping, columns, weights, scale_prior)
    fixed, parts = rows.transposed(), _with_wide_priors(placed, threads)

    def problem_with(smooths: list[Smooth]) -> Problem:
        scales = Scales(
            terms_of(predictors.groupings, values.groups, smooths, weights, parts.null_fit.unit), scale_prior
        )
        structure = Structure(predictors.groupings, smooths, values, fixed, parts.family, rows.response, threads)
        return Problem(parts, structure, scales)

    growing = [Growing(unfitted, weights) for unfitted in predictors.unfitted_smooths]
    smooths = [one.smooth for one in growing]
    problem = problem_with(smooths)
    settled = settle(problem, *first_guess(problem, threads), threads)
    while True:
        dimensions = Conditional(problem.surrogate(settled.terms), settled.h).effective_dimensions()
        grown = _grown(problem, settled, growing, dimensions, threads)
        if all(new is old for new, old in zip(grown, smooths, strict=True)):
            break
        latent = _carried_over(settled.point.latent, problem.structure, predictors, smooths, grown)
        del problem  # which frees its design
        smooths, problem = grown, problem_with(grown)
        point = settled.point._replace(latent=latent, predictors=problem.structure.predictors(latent, threads))
        settled = settle(problem, point, settled.h, settled.axes, threads)
    predictors.smooths = smooths
    if parts is not placed:
        problem = Problem(_with_fitted_priors(placed, parts, settled.point), problem.structure, problem.scales)
        settled = settle(problem, settled.point, settled.h, settled.axes, threads)
    return problem, settled, dimensions


def on_other_weights(problem: Problem, settled: Settled, parts: Parts) -> tuple[Problem, Settled]:
    """The posterior and its expansion for `parts` that differ from the problem's only in the rows' weights."""
    predictors, rows, threads = parts.data.predictors, parts.likelihood.design.rows, thread_count(None)
    assert isinstance(predictors, MixedPredictors)
    assert isinstance(rows, Rows)
    terms = predictors.groupings, predictors.smooths, predictors.fitted_values
    problem = Problem(parts, Structure(*terms, rows.transposed(), parts.family, rows.response, threads), problem.scales)
    return problem, settle(problem, settled.point, settled.h, settled.axes, threads)


def _require_supported(data: RegressionData, predictors: MixedPredictors) -> None:
    family = data.family
    if family.walls:
        raise ValueError(
            f"link={family.link!r} needs a linear predictor {family.walls}, which normal effects cannot keep to. "
            "Use the family's usual link."
        )
    if data.weight_kind == "sampling":
        raise ValueError(
            "weight_kind='sampling' is not available with random effects or smooths, which would need a weight for "
            "each stage of the sampling. Fit C(g) or bs(x) as ordinary terms, or leave out the weights."
        )
    if family.infers_dispersion and not family.discrete:
        for grouping, (codes, _) in zip(predictors.groupings, predictors.fitted_values.groups, strict=True):
            if "Intercept" in grouping.effects and np.bincount(codes).max() == 1:
                raise ValueError(
                    f"Each level of {grouping.name} has one row, so its effects cannot be told from the noise, whose "
                    f"{family.dispersion_name} is unknown. Remove that term, or give the {family.dispersion_name}, as "
                    f"in family=fl.families.{type(family).__name__}({family.dispersion_name}=...)."
                )


def _with_wide_priors(parts: Parts, threads: int) -> Parts:
    """The effects explain noise that the fit without them could not, so its priors would overrule the data."""
    family = parts.family
    if family.has_cuts and family.other_parameters:
        gaps = GAP_WIDENING * parts.start(threads)[parts.data.layout.p :]
        return parts._replace(
            likelihood=parts.with_dispersion(dispersion_of(family.with_estimates(gaps), parts.null_fit)).likelihood
        )
    if family.infers_dispersion and family.dispersion_is_precision:
        return _with_dispersion_mean(parts, PRECISION_WIDENING * parts.null_fit.dispersion_mean)
    if family.infers_dispersion and family.dispersion_levels_off:
        # Counts y tell a shape from infinity up to about the root of half their sum of squares.
        response = parts.data.rows.response
        return _with_dispersion_mean(parts, math.sqrt(response.weights @ np.square(response.y) / 2))
    return parts


def _with_fitted_priors(placed: Parts, wide: Parts, point: Point) -> Parts:
    """Each of those priors takes its estimate as its mean, as in a model without effects."""
    if placed.family.has_cuts:
        return placed.with_dispersion(dispersion_of(placed.family.with_estimates(point.unknown), placed.null_fit))
    return _with_dispersion_mean(placed, min(math.exp(point.unknown[-1]), wide.null_fit.dispersion_mean))


def _with_dispersion_mean(parts: Parts, mean: float) -> Parts:
    """It is never made smaller."""
    null_fit = parts.null_fit._replace(dispersion_mean=max(mean, parts.null_fit.dispersion_mean))
    return parts._replace(null_fit=null_fit).with_dispersion(dispersion_of(parts.family, null_fit))


def _grown(
    problem: Problem, settled: Settled, growing: list[Growing], dimensions: list[float], threads: int
) -> list[Smooth]:
    """The smooths, with a larger one in the place of each that needs it and has room."""
    if not growing:
        return []
    structure = problem.structure
    slopes, curvatures = problem.derivatives(settled.point, 0, threads)[0][:, : structure.n]
    if structure.leaves:
        slopes[structure.order], curvatures[structure.order] = slopes.copy(), curvatures.copy()
    residuals = Residuals(slopes, curvatures, problem.parts.data.rows.response.weights)
    room = MAX_TAIL - structure.pattern.tail
    for one, dimension in zip(growing, dimensions[-len(growing) :], strict=True):
        room -= one.grow(dimension, residuals, room)
    return [one.smooth for one in growing]


def _carried_over(
    latent: Array, structure: Structure, predictors: MixedPredictors, old: list[Smooth], new: list[Smooth]
) -> Array:
    """The latent point that has about the same curves in the new smooths."""
    starts = structure.starts[len(predictors.groupings) :]
    pieces = [latent[: starts[0]]]
    sample = predictors.fitted_values.at(slice(None, None, 1 + structure.n // CARRIED_ROWS)).smooths
    for before, after, start, values in zip(old, new, starts, sample, strict=True):
        coefficients = latent[start : start + before.width]
        if after is not before:
            columns = after.basis.columns(values)
            gram = columns.T @ columns
            gram += 1e-6 * np.diag(gram.diagonal() + 1e-6 * gram.diagonal().mean())
            coefficients = np.linalg.solve(gram, columns.T @ (before.basis.columns(values) @ coefficients))
        pieces.append(coefficients)
    return np.concatenate([*pieces, latent[structure.effects :]])
