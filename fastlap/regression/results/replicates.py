"""The fitted observations beside new responses from the posterior, for `plot_check` and for ArviZ."""

import numpy as np

from fastlap._util.types import Array, Indices
from fastlap._util.weights import copies_of
from fastlap.engine.results.answers import Answer
from fastlap.engine.results.export import Observed
from fastlap.engine.results.posterior import MAX_DEFAULT_LOG_LIKELIHOODS
from fastlap.families import Family
from fastlap.regression.model.glm import GLM
from fastlap.regression.results.averages import sample_counts
from fastlap.regression.results.by_draw import simulated_responses
from fastlap.regression.results.cases import CHUNK_ENTRIES, Cases
from fastlap.regression.results.check_plot import MOST_OBSERVATIONS, REPLICATES, Checked
from fastlap.regression.results.residuals import quantile_residuals
from fastlap.regression.results.specification import Specification

MOST_EXPORTED_REPLICATES = 2**24  # values, which is 128 MiB. A plot of them needs only a few draws


def checked_observations(
    specification: Specification, answer: Answer, model: GLM, cases: Cases, rng: np.random.Generator
) -> Checked:
    rows = checked_rows(model)
    response, p = model.response.at(rows), specification.coefficient_count
    sample = cases.at(rows)
    eta = sample.linear_predictors(answer.mean[:p])
    parameters = model.family.parameters_in(answer.mean[None], p)[0]
    residuals = quantile_residuals(model.family, response, eta, parameters, rng)
    replicates = simulated_responses(specification, answer.sample(REPLICATES, rng), sample, rng)
    without_cut = eta + answer.mean[specification.slope_count : p].sum()
    return Checked(response, without_cut, residuals, replicates, is_sample=len(rows) < round(model.n))


def checked_rows(model: GLM) -> Indices:
    """Rows are taken as often as their counts, or sampled by their weights."""
    weights, count = model.response.weights, max(round(model.n), 1)
    if count <= MOST_OBSERVATIONS and np.all(weights % 1 == 0):
        copies = weights.astype(np.intp)
    else:
        copies = sample_counts(weights, min(count, MOST_OBSERVATIONS))
    return np.repeat(np.arange(len(weights)), copies)


def with_replicates(
    specification: Specification, model: GLM, cases: Cases, chains: Array, observed: Observed | None
) -> Observed | None:
    """The observations with a replicate for the first draws of each chain: as many as the export has room for."""
    copies = copies_of(model.response.weights, model.parts.data.weight_kind)
    used = 0 if observed is None or observed.log_likelihoods is None else observed.log_likelihoods.size
    room = min(MOST_EXPORTED_REPLICATES, MAX_DEFAULT_LOG_LIKELIHOODS - used)
    length = min(chains.shape[1], int(room // (len(chains) * copies.sum())))
    if length < 1:
        return observed
    rows = np.repeat(np.arange(cases.n), copies.astype(np.intp))
    draws = chains[:, :length].reshape(-1, chains.shape[2])
    rng = np.random.default_rng(0)
    if len(rows) == cases.n:
        replicates = simulated_responses(specification, draws, cases, rng)
    else:
        size = max(1, CHUNK_ENTRIES // specification.coefficient_count)
        parts = (cases.at(rows[start : start + size]) for start in range(0, len(rows), size))
        replicates = np.hstack([simulated_responses(specification, draws, part, rng) for part in parts])
    if observed is None:
        observed = Observed("y", model.pointwise().labels(copies), model.response.y[rows], None)
    return with_given_replicates(observed, model.family, replicates.reshape(len(chains), length, -1))


def with_given_replicates(observed: Observed, family: Family, replicates: Array) -> Observed:
    if family.discrete and not np.any(observed.values % 1):  # ArviZ smooths floats, and counts integers
        observed, replicates = observed._replace(values=observed.values.astype(np.int64)), replicates.astype(np.int64)
    return observed._replace(replicates=replicates)
