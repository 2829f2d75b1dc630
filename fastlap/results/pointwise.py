"""A GLM's log-likelihood, row by row."""

import numpy as np

from fastlap import _checks
from fastlap._core.matrix import ROWS_PER_BLOCK
from fastlap._types import Array
from fastlap.models.glm.model import GLM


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
    for block in range(data.matrix.blocks):
        (x, part), rows = data.block(block), slice(block * ROWS_PER_BLOCK, (block + 1) * ROWS_PER_BLOCK)
        eta = internal[:, : model.layout.p] @ x + part.offset
        values = compiled.values(eta, np.array(family.columns(part)), np.log(scales))
        values += part.weights * family.log_constants(part, scales[:, None])
        result[:, rows if data.kept is None else data.kept[rows]] = values
    return result


def dispersions(model: GLM, draws: Array) -> Array:
    if model.infers_dispersion or model.family.hyper:
        return draws[:, model.layout.p]
    return np.full(len(draws), model.family.dispersion or 1.0)
