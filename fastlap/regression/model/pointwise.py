"""A regression's log-likelihood, row by row."""

from typing import NamedTuple

import numpy as np

from fastlap._core.regression.families import Family as CompiledFamily
from fastlap._util import checks
from fastlap._util.types import Array, Indices
from fastlap._util.weights import WeightKind, copies_of, split_into_copies
from fastlap.engine.model.coordinates import Coordinates
from fastlap.engine.results.export import Observed
from fastlap.families import Family, Response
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
        parameters = family.parameters_in(draws, p)
        compiled = family.compile(rows.response)

        result = np.zeros((len(draws), rows.given_count))
        for positions, x, response in rows.chunks():
            values = row_log_likelihoods(family, compiled, response, coefficients @ x + response.offset, parameters)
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
            return Observed("y", self.labels(copies), y, table if rows.kept is None else table[:, positions])
        owners, shares = split_into_copies(weights, copies)
        table = table[:, positions[owners]]
        table *= shares / weights[owners]
        return Observed("y", self.labels(copies), y[owners], table)

    def labels(self, copies: Array) -> Indices:
        """The number of each observation, where the rows have so many `copies`."""
        return np.arange(int(copies.sum())) if self.rows.kept is None or copies.max() > 1 else self.rows.kept


def row_log_likelihoods(
    family: Family, compiled: CompiledFamily, response: Response, eta: Array, parameters: Array
) -> Array:
    """Weighted, with all constants, at eta of shape (draws, rows). `parameters` are unconstrained, by draw."""
    values = compiled.values(eta, np.array(family.columns(response)), parameters)
    dispersions = np.exp(parameters[:, -1:]) if family.dispersion_name else np.ones((1, 1))
    is_constant = np.all(dispersions == dispersions[:1])
    values += response.weights * family.log_constants(response, dispersions[:1] if is_constant else dispersions)
    return values
