"""A GLM's log-likelihood, row by row."""

from typing import NamedTuple

import numpy as np

from fastlap._core.rows.matrix import ROWS_PER_BLOCK
from fastlap._util import checks
from fastlap._util.types import Array
from fastlap._util.weights import WeightKind, copies_of, split_into_copies
from fastlap.engine.model.coordinates import Coordinates
from fastlap.engine.results.export import Observed
from fastlap.families import Family
from fastlap.regression.data.rows import Rows


class Pointwise(NamedTuple):
    """The `coordinates` are those of the draws, with any Hypers."""

    rows: Rows
    family: Family
    coordinates: Coordinates
    weight_kind: WeightKind | None

    def log_likelihoods(self, draws: Array) -> Array:
        """Of shape (draws, rows), times the rows' weights. The draws are on the user's scale."""
        data, family = self.rows, self.family
        remedy = "Pass fewer points at a time to log_likelihood, such as points=fit.sample(100)."
        checks.result_shape("log_likelihood", len(draws), data.given, remedy=remedy)
        internal = self.coordinates.from_user_scale("points", draws)
        result, compiled, scales = (
            np.zeros((len(draws), data.given)),
            family.compile(self.rows.response),
            family.dispersions_in(draws, data.matrix.p),
        )
        for block, (x, part) in enumerate(data.chunks()):
            rows = slice(block * ROWS_PER_BLOCK, (block + 1) * ROWS_PER_BLOCK)
            eta = internal[:, : data.matrix.p] @ x + part.offset
            values = compiled.values(eta, np.array(family.columns(part)), np.log(scales))
            values += part.weights * family.log_constants(part, scales[:, None])
            result[:, rows if data.kept is None else data.kept[rows]] = values
        return result

    def observations(self, draws: Array) -> Observed:
        """For cross-validation, which must leave out one observation at a time, and not all that a count stands for.

        If any row is repeated, they are numbered afresh.
        """
        rows, weights = self.rows, self.rows.response.weights
        copies = copies_of(weights, self.weight_kind)
        remedy = "Pass log_likelihood=False, or take fit.log_likelihood at fewer points."
        checks.result_shape("log_likelihood", len(draws), int(copies.sum()), remedy=remedy)
        table = self.log_likelihoods(draws)
        positions = np.arange(rows.n) if rows.kept is None else rows.kept
        if copies.max() == 1:
            return Observed("y", positions, self.rows.response.y, table if rows.kept is None else table[:, positions])
        owners, shares = split_into_copies(weights, copies)
        table = table[:, positions[owners]]
        table *= shares / weights[owners]
        return Observed("y", np.arange(len(owners)), self.rows.response.y[owners], table)
