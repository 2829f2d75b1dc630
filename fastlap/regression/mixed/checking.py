"""A mixed fit against its own rows: their log-likelihoods, leave-one-out, and replicates."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastlap._util import checks
from fastlap._util.types import Array, Indices
from fastlap._util.weights import copies_of, split_into_copies
from fastlap.engine.results.export import Observed
from fastlap.families import Response
from fastlap.regression.mixed.cases import Effects, MixedCases
from fastlap.regression.mixed.predictions import simulated
from fastlap.regression.model.glm import GLM
from fastlap.regression.model.pointwise import row_log_likelihoods
from fastlap.regression.results import replicates
from fastlap.regression.results.cavity import SLIGHT, left_out
from fastlap.regression.results.check_plot import Checked
from fastlap.regression.results.loo import SOME_INFLUENCE, SOME_LEVERAGE, Loo
from fastlap.regression.results.residuals import quantile_residuals

# A row that is alone in its level has its own effects integrated out, at these scores of its linear predictor's
# posterior, for so many of the draws.
LONE_SCORES = np.linspace(-7, 7, 29)
LONE_DRAWS = 400

LogLikelihoods = Callable[[Response, Array, Array], Array]


def log_likelihoods(model: GLM, rows: MixedCases) -> Array:
    """Each row's times its weight, of shape (draws, rows)."""
    draws, of_rows = rows.effects.ordinary, _log_likelihoods_of(model)
    checks.result_shape("log_likelihood", len(draws), rows.cases.n, remedy="Use loo(), which needs no such matrix.")
    parameters, result = model.family.parameters_in(draws, model.layout.p), np.empty((len(draws), rows.cases.n))

    def fill(block: slice, eta: Array) -> None:
        result[:, block] = of_rows(model.response.at(block), eta.T, parameters)

    rows.for_each_block(fill)
    return result


def _log_likelihoods_of(model: GLM) -> LogLikelihoods:
    family, compiled = model.family, model.family.compile(model.response)
    return lambda response, eta, parameters: row_log_likelihoods(
        family, compiled, response, np.ascontiguousarray(eta), parameters
    )


def leave_one_out(model: GLM, rows: MixedCases) -> Loo:
    """Each observation is predicted from all the others, those of its own groups included.

    A row of moderate influence takes the harmonic mean of its likelihood, and any other is divided out as in cavity.py.
    """
    of_rows, shares = _log_likelihoods_of(model), np.minimum(model.response.weights, 1)
    parameters = model.family.parameters_in(rows.effects.ordinary, model.layout.p)
    centre, count = parameters.mean(axis=0), len(parameters)
    varying = np.flatnonzero(np.isnan(model.family.known_parameters))
    scores, root = np.linalg.qr((parameters - centre)[:, varying])
    moves = np.zeros((1 + len(varying), len(centre)))  # of the parameters, along each score
    moves[1:, varying] = root / math.sqrt(count)
    results, lone = np.empty((2, rows.cases.n)), _lone_rows(model, rows)

    def fill(block: slice, eta: Array) -> None:
        response, means = model.response.at(block)._replace(weights=shares[block]), eta.mean(axis=1)
        deviations = eta - means[:, None]
        loadings = (deviations @ scores).T / math.sqrt(count)
        variances = np.einsum("ij,ij->i", deviations, deviations) / count
        slopes = [np.sqrt(np.maximum(variances - np.square(loadings).sum(axis=0), 0)), *loadings]

        def along(axis: int, at: Array, some: Any) -> Array:
            moved = means[some] + np.outer(at, slopes[axis][some])
            return of_rows(response.at(some), moved, centre + np.outer(at, moves[axis]))

        *found, leverage, influence = left_out(along, len(moves))
        results[:, block] = found
        # The draws also hold what the cavity lacks: a skewness, and the change in a row's spread with the sds.
        is_moderate = (leverage < SOME_LEVERAGE) & (influence < SOME_INFLUENCE)
        if len(some := np.flatnonzero(is_moderate & (np.maximum(leverage, influence) > SLIGHT))):
            results[:, block.start + some] = _means(of_rows(response.at(some), eta[some].T, parameters))
        if len(some := np.flatnonzero(lone[:, block].any(axis=0))):
            drawn = eta[some], means[some], np.sqrt(variances[some])
            values = _without_own_effects(
                rows, lone, block.start + some, *drawn, parameters, response.at(some), of_rows
            )
            results[0, block.start + some] = _means(values)[0]

    rows.for_each_block(fill)
    counts = np.array(model.response.weights)
    without, within = results / shares
    return Loo(without, counts, float(counts @ (within - without)), 0, np.array(model.response.y))


def _means(values: Array) -> Array:
    """The logs of the harmonic and the plain mean of each column's exponentials."""
    from scipy.special import logsumexp

    return (logsumexp([-values, values], axis=1) - math.log(len(values))) * [[-1], [1]]


def _lone_rows(model: GLM, rows: MixedCases) -> Array:
    """For each grouping, whether each row is the one observation of its level."""
    is_single = model.response.weights <= 1
    lone = [is_single & (np.bincount(codes)[codes] == 1) for codes, _ in rows.values.groups]
    return np.array(lone, bool).reshape(-1, rows.cases.n)


def _without_own_effects(
    rows: MixedCases,
    lone: Array,
    at: Indices,
    eta: Array,
    means: Array,
    sds: Array,
    parameters: Array,
    response: Response,
    of_rows: LogLikelihoods,
) -> Array:
    """The log-likelihoods of these rows in some draws, with the effects that are theirs alone integrated out.

    The integral is over the linear predictor. Its nodes are those of the posterior, or of the effects' own normal in a
    draw where that is the narrower.
    """
    from scipy.special import logsumexp

    some = slice(None, None, 1 + len(parameters) // LONE_DRAWS)
    centres, variances = eta[:, some].copy(), 0.0
    for k, (grouping, (_, columns)) in enumerate(
        zip(rows.effects.predictors.groupings, rows.values.groups, strict=True)
    ):
        is_own = lone[k, at, None]
        centres -= is_own * rows.of_grouping(k, at)[:, some]
        loadings = np.einsum("ri,dij->rdj", columns[at] - grouping.centres, rows.effects.roots(k)[some])
        variances = variances + is_own * np.square(loadings).sum(axis=2)
    spreads = np.sqrt(np.maximum(variances, 1e-300))
    is_narrow = spreads < 1.5 * sds[:, None]
    middles, widths = np.where(is_narrow, centres, means[:, None]), np.where(is_narrow, spreads, sds[:, None])
    terms = [
        of_rows(response, (node := middles + score * widths).T, parameters[some])
        - np.square((node - centres) / spreads).T / 2
        for score in LONE_SCORES
    ]
    return (
        logsumexp(terms, axis=0)
        + np.log(widths / spreads * (LONE_SCORES[1] - LONE_SCORES[0])).T
        - math.log(2 * math.pi) / 2
    )


def checked_observations(model: GLM, rows: MixedCases, rng: np.random.Generator) -> Checked:
    """The residuals are at one draw of the effects. At their means they would be too narrow, where groups are small."""
    at = replicates.checked_rows(model)
    sample = MixedCases(replicates.cases_at(rows.cases, at), rows.values.at(at), rows.effects, rng)
    specification, draw = rows.effects.specification, rows.effects.ordinary[:1]
    eta, response = np.concatenate([block[:, 0] for _, block in sample.all_blocks()]), model.response.at(at)
    residuals = quantile_residuals(
        model.family, response, eta, model.family.parameters_in(draw, model.layout.p)[0], rng
    )
    without_cut = eta + draw[0, specification.slope_count : specification.coefficient_count].sum()
    return Checked(response, without_cut, residuals, simulated(sample, rng), is_sample=len(at) < round(model.n))


def observed(model: GLM, rows: MixedCases, chains: int, with_log_likelihoods: bool) -> Observed | None:
    """The observations for ArviZ, where the draws are those of so many `chains` one after another."""
    weights, effects, rng = model.response.weights, rows.effects, np.random.default_rng(0)
    copies = copies_of(weights, None)
    owners, shares = split_into_copies(weights, copies)
    table = None
    if with_log_likelihoods:
        checks.result_shape("log_likelihood", len(effects.ordinary), len(owners), remedy="Pass log_likelihood=False.")
        table = log_likelihoods(model, rows)[:, owners] * (shares / weights[owners])
    result = Observed("y", model.pointwise().labels(copies), model.response.y[owners], table)
    length = min(len(effects.ordinary) // chains, replicates.MOST_EXPORTED_REPLICATES // (chains * len(owners)))
    if length < 1:
        return result
    assert isinstance(effects.picked, np.ndarray)
    first = Effects(effects.specification, effects.joint, effects.picked.reshape(chains, -1)[:, :length].ravel())
    cases = rows.cases if len(owners) == rows.cases.n else replicates.cases_at(rows.cases, owners)
    new = simulated(MixedCases(cases, rows.values.at(owners), first, rng), rng)
    return replicates.with_given_replicates(result, model.family, new.reshape(chains, length, -1))
