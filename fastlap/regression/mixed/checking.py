"""A mixed fit against its own rows: their log-likelihoods, and replicates."""

from collections.abc import Callable

import numpy as np

from fastlap._util import checks
from fastlap._util.types import Array
from fastlap._util.weights import copies_of, split_into_copies
from fastlap.engine.results.export import Observed
from fastlap.families import Response
from fastlap.regression.mixed.cases import Effects, MixedCases
from fastlap.regression.mixed.predictions import simulated
from fastlap.regression.model.glm import GLM
from fastlap.regression.model.pointwise import row_log_likelihoods
from fastlap.regression.results import replicates
from fastlap.regression.results.check_plot import Checked
from fastlap.regression.results.residuals import quantile_residuals

LogLikelihoods = Callable[[Response, Array, Array], Array]


def log_likelihoods(model: GLM, rows: MixedCases) -> Array:
    """Each row's times its weight, of shape (draws, rows)."""
    draws, of_rows = rows.effects.ordinary, log_likelihoods_of(model)
    checks.result_shape("log_likelihood", len(draws), rows.cases.n, remedy="Use loo(), which needs no such matrix.")
    parameters, result = model.family.parameters_in(draws, model.layout.p), np.empty((len(draws), rows.cases.n))

    def fill(block: slice, eta: Array) -> None:
        result[:, block] = of_rows(model.response.at(block), eta.T, parameters)

    rows.for_each_block(fill)
    return result


def log_likelihoods_of(model: GLM) -> LogLikelihoods:
    family, compiled = model.family, model.family.compile(model.response)
    return lambda response, eta, parameters: row_log_likelihoods(
        family, compiled, response, np.ascontiguousarray(eta), np.ascontiguousarray(parameters)
    )


def checked_observations(model: GLM, rows: MixedCases, rng: np.random.Generator) -> Checked:
    """The residuals are at one draw of the effects. At their means they would be too narrow, where groups are small."""
    at = replicates.checked_rows(model)
    sample = MixedCases(rows.cases.at(at), rows.values.at(at), rows.effects, rng)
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
    cases = rows.cases if len(owners) == rows.cases.n else rows.cases.at(owners)
    new = simulated(MixedCases(cases, rows.values.at(owners), first, rng), rng)
    return replicates.with_given_replicates(result, model.family, new.reshape(chains, length, -1))
