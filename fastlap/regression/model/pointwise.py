"""A regression's log-likelihood, row by row."""

from typing import NamedTuple

import numpy as np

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
        """Each given row's log-likelihood times its weight, of shape (draws, rows), at draws on the user's scale."""
        rows, family, p = self.rows, self.family, self.rows.matrix.p
        remedy = "Pass fewer points at a time to log_likelihood, such as points=fit.sample(100)."
        checks.result_shape("log_likelihood", len(draws), rows.given_count, remedy=remedy)
        coefficients = self.coordinates.from_user_scale("points", draws)[:, :p]
        dispersions = family.dispersions_in(draws, p)
        parameters = family.parameters_in(draws, p)
        compiled = family.compile(rows.response)

        result = np.zeros((len(draws), rows.given_count))
        for positions, x, response in rows.chunks():
            eta = coefficients @ x + response.offset
            values = compiled.values(eta, np.array(family.columns(response)), parameters)
            values += response.weights * family.log_constants(response, dispersions[:, None])
            result[:, positions if rows.kept is None else rows.kept[positions]] = values
        return result

    def observations(self, draws: Array) -> Observed:
        """The same for cross-validation, which must leave out one observation at a time, and not all of a count.

        If any row is repeated, the observations are numbered afresh.
        """
        rows, y, weights = self.rows, self.rows.response.y, self.rows.response.weights
        copies = copies_of(weights, self.weight_kind)
        remedy = "Pass log_likelihood=False, or take fit.log_likelihood at fewer points."
        checks.result_shape("log_likelihood", len(draws), int(copies.sum()), remedy=remedy)
        table = self.log_likelihoods(draws)
        positions = np.arange(rows.n) if rows.kept is None else rows.kept
        if copies.max() == 1:
            return Observed("y", positions, y, table if rows.kept is None else table[:, positions])
        owners, shares = split_into_copies(weights, copies)
        table = table[:, positions[owners]]
        table *= shares / weights[owners]
        return Observed("y", np.arange(len(owners)), y[owners], table)
