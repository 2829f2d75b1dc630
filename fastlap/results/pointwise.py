"""A GLM's log-likelihood, row by row."""

import numpy as np

from fastlap import _checks
from fastlap._core.matrix import ROWS_PER_BLOCK
from fastlap._types import Array
from fastlap.models.glm.model import GLM
from fastlap.models.weights import WHOLE_WITHIN
from fastlap.results.export import Observed


def row_log_likelihoods(model: GLM, draws: Array) -> Array:
    """Of shape (draws, rows), times the rows' weights. The draws are on the user's scale."""
    data, family = model.local_rows("log_likelihood"), model.family
    model.require_unchanged()
    remedy = "Pass fewer points at a time to log_likelihood, such as points=fit.sample(100)."
    _checks.result_shape("log_likelihood", len(draws), data.given, remedy=remedy)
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

    If any row is repeated, they are numbered afresh. What a fractional count has left over is a last, lighter copy.
    """
    rows, weights = model.local_rows("log_likelihood"), model.response.weights
    remedy = "Pass log_likelihood=False, or take fit.log_likelihood at fewer points."
    _checks.result_shape("log_likelihood", len(draws), observation_count(model), remedy=remedy)
    table, copies = row_log_likelihoods(model, draws), _copies(model).astype(np.intp)
    positions = np.arange(rows.n) if rows.kept is None else rows.kept
    if copies.max() == 1:
        return Observed("y", positions, model.response.y, table if rows.kept is None else table[:, positions])
    owners = np.repeat(np.arange(rows.n), copies)
    shares = np.ones(len(owners))
    shares[copies.cumsum() - 1] = weights - (copies - 1)
    table = table[:, positions[owners]]
    table *= shares / weights[owners]
    return Observed("y", np.arange(len(owners)), model.response.y[owners], table)


def observation_count(model: GLM) -> int:
    return int(_copies(model).sum())


def _copies(model: GLM) -> Array:
    if model.weight_kind == "sampling":
        return np.ones(model.rows.n)
    return np.maximum(np.ceil(model.response.weights - WHOLE_WITHIN), 1)


def dispersions(model: GLM, draws: Array) -> Array:
    if model.infers_dispersion or model.family.hyper:
        return draws[:, model.layout.p]
    return np.full(len(draws), model.family.dispersion or 1.0)
