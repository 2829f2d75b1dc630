"""The higher derivatives of a log-partition function, n log sum_i mass_i exp(x_i . v)."""

import math

import numpy as np

from fastlap._core.rows.cumulants import Exponential
from fastlap._util.types import Array
from fastlap.engine.cumulants.blocks import as_matrix
from fastlap.engine.cumulants.remainder import exp_remainder
from fastlap.engine.cumulants.rows import CumulantRows
from fastlap.engine.cumulants.whitened import WhitenedRows


class NormalisedRows(CumulantRows):
    """The rows of `features`, whose `masses` are tilted by exp(x . point) and normalised to probabilities P.

    The derivatives are n = `total` times the cumulants of x under P. Once x is centred, the second and third are those
    of exponential rows with the weights n P. The fourth differs, and so does the way in which the weights change.
    """

    def __init__(self, features: Array, masses: Array, point: Array, total: float) -> None:
        log_probabilities = features @ point + np.log(masses)
        log_probabilities -= np.logaddexp.reduce(log_probabilities)
        mean = np.exp(log_probabilities) @ features
        offsets = log_probabilities + math.log(total)  # they hold the tilt, so the rows are taken at the origin
        counts = np.ones(len(features))
        super().__init__(as_matrix(features, mean, [offsets, counts]), np.zeros(len(point)), Exponential())
        self.total = total

    def fourth_trace(self, whitened: WhitenedRows) -> float:
        # A fourth cumulant is the fourth moment less the three products of two covariances.
        products = np.trace(whitened.information) ** 2 + 2 * np.sum(whitened.information**2)
        return float(super().fourth_trace(whitened) - products / self.total)

    def log_normaliser_bounds(self, radii: Array, longest: float) -> Array:
        # The tilt has mean zero, a variance of at most r^2 / n and a largest move, so Bennett's inequality applies.
        moves = radii * longest
        return np.minimum(moves, np.log1p(radii * radii * exp_remainder(2, moves) / (2 * self.total)))

    def curvature_loss_bounds(self, radii: Array, third: float, fourth: float, longest: float) -> Array:
        log_normalisers = self.log_normaliser_bounds(radii, longest)
        return np.minimum(third * radii + 2 * log_normalisers, radii * longest + log_normalisers)

    def fourth_derivative_bounds(self, radii: Array, fourth: float, longest: float) -> tuple[Array, Array]:
        # A fourth cumulant lies between -2 var^2 and the fourth central moment. Minkowski's inequality bounds that.
        n = self.total
        growth = np.exp(radii * longest)  # the most by which a tilt can multiply a probability
        central_moment = n * ((growth * fourth / n) ** 0.25 + growth * radii / n) ** 4
        bound = np.maximum(central_moment, 2 * growth * growth / n)
        return bound, bound
