"""A GLM's log-likelihood, row by row."""

import numpy as np

from fastlap._core.rows.matrix import ROWS_PER_BLOCK
from fastlap._util import checks
from fastlap._util.types import Array
from fastlap._util.weights import copies_of, split_into_copies
from fastlap.engine.results.export import Observed
from fastlap.regression.model.glm import GLM


def row_log_likelihoods(model: GLM, draws: Array) -> Array:
    """Of shape (draws, rows), times the rows' weights. The draws are on the user's scale."""
    data, family = model.local_rows("log_likelihood"), model.family
    model.require_unchanged()
    remedy = "Pass fewer points at a time to log_likelihood, such as points=fit.sample(100)."
    checks.result_shape("log_likelihood", len(draws), data.given, remedy=remedy)
    internal = model.shear.undo(model.bounds.unconstrain("points", draws))
    result, compiled, scales = (
        np.zeros((len(draws), data.given)),
        family.compile(model.response),
        dispersions(model, draws),
    )
    for block, (x, part) in enumerate(data.chunks()):
        rows = slice(block * ROWS_PER_BLOCK, (block + 1) * ROWS_PER_BLOCK)
        eta = internal[:, : model.layout.p] @ x + part.offset
        values = compiled.values(eta, np.array(family.columns(part)), np.log(scales))
        values += part.weights * family.log_constants(part, scales[:, None])
        result[:, rows if data.kept is None else data.kept[rows]] = values
    return result


def observations(model: GLM, draws: Array) -> Observed:
    """For cross-validation, which must leave out one observation at a time, and not all that a count stands for.

    If any row is repeated, they are numbered afresh.
    """
    rows, weights = model.local_rows("log_likelihood"), model.response.weights
    copies = copies_of(weights, model.weight_kind)
    remedy = "Pass log_likelihood=False, or take fit.log_likelihood at fewer points."
    checks.result_shape("log_likelihood", len(draws), int(copies.sum()), remedy=remedy)
    table = row_log_likelihoods(model, draws)
    positions = np.arange(rows.n) if rows.kept is None else rows.kept
    if copies.max() == 1:
        return Observed("y", positions, model.response.y, table if rows.kept is None else table[:, positions])
    owners, shares = split_into_copies(weights, copies)
    table = table[:, positions[owners]]
    table *= shares / weights[owners]
    return Observed("y", np.arange(len(owners)), model.response.y[owners], table)


def observation_count(model: GLM) -> int:
    return int(copies_of(model.response.weights, model.weight_kind).sum())


def dispersions(model: GLM, draws: Array) -> Array:
    if model.infers_dispersion or model.family.hyper:
        return draws[:, model.layout.p]
    return np.full(len(draws), model.family.dispersion or 1.0)
