"""What a model offers of its higher derivatives: its rows at a point, in this process or summed over several."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from fastlap._core.rows.cumulants import CumulantFunction, Cumulants
from fastlap._core.rows.matrix import Matrix
from fastlap._util.lazy import cached_property
from fastlap._util.types import Array
from fastlap.engine.cumulants.radial import RadialTerm
from fastlap.engine.cumulants.remainder import exp_remainder
from fastlap.engine.cumulants.third import ThirdDerivative, weighted_cubes
from fastlap.engine.cumulants.whitened import (
    RowWeights,
    WhitenedRows,
    cost_through_inner_products,
    cost_through_tensor,
    whitened_chunks,
)
from fastlap.engine.model.contract import Model


class CumulantRows:
    """A likelihood that is a sum over the rows of `matrix`, with this cumulant `function`, at a `point`.

    The last three methods bound how its derivatives change away from the point. Their `radii` are whitened distances.
    For every unit u, `third` must bound T[u, u, u] and `fourth` sum w (a . u)^4, and `longest` must bound the length of
    every whitened row a. docs/methods/laplace_accuracy.md has the proofs.
    """

    def __init__(self, matrix: Matrix, point: Array, function: CumulantFunction) -> None:
        self._matrix = matrix
        self._point = point
        self.function = function
        self.n, self.p = matrix.n, len(point)

    @cached_property
    def weights(self) -> RowWeights:
        log_counts, log_second, third_ratios, fourth_ratios = self._compiled().rows()
        second = np.exp(log_second)
        return RowWeights(log_counts, log_second, second, second * third_ratios, second * fourth_ratios)

    def whitened(self, root: Array) -> WhitenedRows:
        """The rows in coordinates where a Gaussian with the covariance root root' is standard."""
        return WhitenedRows(self._matrix, self.weights, root)

    def correction_sums(self, cov: Array, threads: int) -> tuple[Array, Array, Array]:
        """The three sums that the skew correction needs, in one compiled pass. `Cumulants` gives their formulas."""
        return self._compiled().correction_sums(cov, threads)

    def third(self, root: Array, least_sd: float, in_part: bool = False) -> ThirdDerivative:
        """T in whitened coordinates, from the rows whose linear predictor has at least this sd."""
        columns, weights = [], [np.empty(0)]
        for part, a in whitened_chunks(self._matrix, root):
            kept = np.einsum("ji,ji->i", a, a) >= least_sd**2
            columns.append(a[:, kept])
            if kept.any():  # if no row is kept, the weights are never computed
                weights.append(self.weights.third[part][kept])
        return weighted_cubes(np.hstack(columns), np.concatenate(weights), in_part)

    def evidence_terms(self, root: Array) -> tuple[float, float]:
        """The full trace of the whitened fourth derivative, and the squared norm of the third."""
        whitened = self.whitened(root)
        return self.fourth_trace(whitened), float(np.trace(whitened.third_gram()))

    def fourth_trace(self, whitened: WhitenedRows) -> float:
        """sum_ij F_iijj, where F is minus the fourth derivative. It is a third of the mean of F[z, z, z, z]."""
        return float(self.weights.fourth @ whitened.variances**2)

    @property
    def third_gram_cost(self) -> float:
        """The multiplications that the norm of T takes."""
        return min(cost_through_tensor(self.n, self.p), cost_through_inner_products(self.n, self.p))

    def log_normaliser_bounds(self, radii: Array, longest: float) -> Array:
        """The most that the log of a divisor common to all the weights can rise. Independent rows have no divisor."""
        return np.zeros(len(radii))

    def curvature_loss_bounds(self, radii: Array, third: float, fourth: float, longest: float) -> Array:
        """The most that the log of the curvature along a ray can fall, by Jensen's inequality.

        When a row's eta moves by t, its log weight changes by at least c t - k t^2 / 2, and by at least -|t|.
        """
        k = self.function.max_log_concavity
        return np.minimum(third * radii + fourth * radii * radii * (k / 2), math.sqrt(fourth) * radii)

    def fourth_derivative_bounds(self, radii: Array, fourth: float, longest: float) -> tuple[Array, Array]:
        """Bounds on the fourth derivative along a ray, as averaged in Taylor's remainder of the value and the slope."""
        moves = radii * longest  # a row's fourth derivative is at most its weight, and that at most w exp(move)
        return fourth * exp_remainder(4, moves), fourth * exp_remainder(3, moves)

    def _compiled(self) -> Cumulants:
        return Cumulants(self._matrix, self.function, self._point)


class SummedCumulants:
    """What the skew correction asks of `CumulantRows`, for rows that lie in several parts, perhaps on other machines.

    `summed(function)` adds up function(rows) over the parts.
    """

    def __init__(self, summed: Callable[[Callable[[CumulantRows], Any]], Any], n: int, p: int) -> None:
        self.summed = summed
        self.n, self.p = n, p
        self.third_gram_cost = cost_through_tensor(n, p)  # inner products would need rows from two parts at once

    def correction_sums(self, cov: Array, threads: int) -> tuple[Array, Array, Array]:
        return self.summed(lambda rows: rows.correction_sums(cov, 1))

    def third(self, root: Array, least_sd: float) -> ThirdDerivative:
        return self.summed(lambda rows: rows.third(root, least_sd, in_part=True))

    def evidence_terms(self, root: Array) -> tuple[float, float]:
        def terms(rows: CumulantRows) -> tuple[float, Array]:
            whitened = rows.whitened(root)
            return rows.fourth_trace(whitened), whitened.unfolded_third()

        fourth_trace, unfolded = self.summed(terms)
        return fourth_trace, float(np.sum(unfolded**2))


class HasCumulants(ABC):
    """A model whose likelihood may have higher derivatives of this form."""

    # The skew correction keeps the promise up to this fourth-order size, as the promise study shows.
    max_fourth_order = 1 / 3

    @abstractmethod
    def cumulants(self, point: Array) -> CumulantRows | SummedCumulants | None:
        """The rows at a point on the internal scale, or None unless the log density is their sum plus a quadratic.

        They are functions of the first `p` coordinates, with any others held where they are.
        """

    def radial_term(self, point: Array) -> RadialTerm | None:
        """A multivariate t that the log density has in place of that quadratic, if it has one."""
        return None


def cumulant_rows(model: Model, point: Array) -> CumulantRows | None:
    """A model's higher derivatives row by row, as the error bounds need them, if it has them in this process."""
    found = model.cumulants(point) if isinstance(model, HasCumulants) else None
    return found if isinstance(found, CumulantRows) and found.function.is_bounded and model.traits.log_concave else None
