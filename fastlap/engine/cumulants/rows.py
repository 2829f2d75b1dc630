"""The higher derivatives of the likelihoods that Spokoiny's theory covers, in one form for them all.

Each is a set of rows x_i with a cumulant function b. With w = b'' and c = b''' / w, minus the Hessian is
sum w x x', and minus the third derivative is T = sum w c x^3. The rows of a log-density model are its quadrature
nodes, centred, with w = n P and c = 1.
"""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from fastlap._core.rows.cumulants import Cumulants
from fastlap._core.rows.matrix import ROWS_PER_BLOCK, Matrix
from fastlap._util.lazy import cached_property
from fastlap._util.types import Array
from fastlap.engine.cumulants.blocks import as_matrix
from fastlap.engine.cumulants.third import ThirdDerivative
from fastlap.engine.model.contract import Model

CHUNK_ENTRIES = 2**18
MAX_MATRIX_ENTRIES = 2**26


class CumulantRows:
    """Logistic rows, or else Poisson ones. `observations` is the n of a log-density model, and None for a GLM."""

    def __init__(self, matrix: Matrix, point: Array, logistic: bool, observations: float | None = None) -> None:
        self._matrix, self._point = matrix, point
        self.n, self.p, self.logistic, self.observations = matrix.n, len(point), logistic, observations

    @classmethod
    def of_nodes(cls, psi: Array, weights: Array, point: Array, observations: float) -> Self:
        log_masses = psi @ point + np.log(weights)
        log_masses -= np.logaddexp.reduce(log_masses)
        others: list[Array] = [log_masses + math.log(observations), np.ones(len(psi))]
        return cls(as_matrix(psi, np.exp(log_masses) @ psi, others), 0 * point, False, observations)

    def compile(self) -> Cumulants:
        return Cumulants(self._matrix, self.logistic, self._point)

    def survey(self, cov: Array, threads: int) -> tuple[Array, Array, Array]:
        return self.compile().survey(cov, threads)

    def third(self, factor: Array, least_sd: float, in_part: bool = False) -> ThirdDerivative:
        """Where `factor` whitens, from the rows whose linear predictor has at least this sd."""
        columns, weights = [], []
        for part, a in self.chunks(factor):
            kept = np.einsum("ji,ji->i", a, a) >= least_sd**2
            columns.append(a[:, kept])
            weights.append(self.weights.third[part][kept] if kept.any() else np.empty(0))  # spares finding them
        return ThirdDerivative(np.hstack(columns), np.concatenate(weights), in_part)

    def evidence_terms(self, factor: Array) -> tuple[float, float]:
        """The mean of the fourth derivative at a standard normal, over three; and the squared norm of the third."""
        whitened = Whitened(self, factor)
        quartic = self.weights.fourth @ whitened.variances**2
        if self.observations:  # a fourth cumulant is the moment less three squared variances
            quartic -= (np.trace(whitened.information) ** 2 + 2 * np.sum(whitened.information**2)) / self.observations
        return float(quartic), float(np.trace(whitened.third_gram()))

    @property
    def third_gram_cost(self) -> float:
        """In multiplications."""
        return self.n * self.p * min(cost_by_pairs(self.p), 2 * self.n)

    @cached_property
    def weights(self) -> "Weights":
        log_counts, log_weights, skews = self.compile().rows()
        weights = np.exp(log_weights)
        # For the logistic, 6 mu (1 - mu) = 1.5 (1 - c^2).
        return Weights(log_counts, log_weights, weights, weights * skews, weights * (1.5 * skews**2 - 0.5))

    def chunks(self, factor: Array, width: int = 0) -> Iterator[tuple[slice, Array]]:
        """factor' x for some rows at a time, of shape (p, rows). `width` is how much the caller makes of each row."""
        step = 1 + CHUNK_ENTRIES // (ROWS_PER_BLOCK * max(self.p, width))
        for block in range(0, self._matrix.blocks, step):
            columns = self._matrix.read(block, block + step)
            yield slice(block * ROWS_PER_BLOCK, block * ROWS_PER_BLOCK + columns.shape[1]), factor.T @ columns


class SummedCumulants:
    """What the skew correction asks of CumulantRows, where `summed(function)` adds function(rows) over many of them."""

    observations = None

    def __init__(self, summed: Callable[[Callable[[CumulantRows], Any]], Any], n: int, p: int) -> None:
        self._summed, self.n, self.p, self.third_gram_cost = summed, n, p, n * p * cost_by_pairs(p)

    def survey(self, cov: Array, threads: int) -> tuple[Array, Array, Array]:
        return self._summed(lambda rows: rows.survey(cov, 1))

    def third(self, factor: Array, least_sd: float) -> ThirdDerivative:
        return self._summed(lambda rows: rows.third(factor, least_sd, in_part=True))

    def evidence_terms(self, factor: Array) -> tuple[float, float]:
        def terms(rows: CumulantRows) -> tuple[float, Array]:
            whitened = Whitened(rows, factor)
            return float(rows.weights.fourth @ whitened.variances**2), whitened.unfolded_third()

        quartic, unfolded = self._summed(terms)
        return quartic, float(np.sum(unfolded**2))


class HasCumulants(ABC):
    """A model whose likelihood may have higher derivatives of this form."""

    # The skew correction keeps the promise up to this fourth-order size, as the promise study shows.
    max_fourth_order = 1 / 3

    @abstractmethod
    def cumulants(self, point: Array) -> CumulantRows | SummedCumulants | None:
        """At a point on the internal scale. None unless the prior is Gaussian and the likelihood of this form."""


def cumulant_rows(model: Model, point: Array) -> CumulantRows | None:
    """A model's higher derivatives row by row, as the error bounds need them, if it has them in this process."""
    found = model.cumulants(point) if isinstance(model, HasCumulants) else None
    return found if isinstance(found, CumulantRows) else None


class Weights(NamedTuple):
    log_counts: Array  # for the logistic, of the trials
    log_second: Array
    second: Array
    third: Array
    fourth: Array


class Whitened:
    """The rows a = factor' x, in whose coordinates some matrix of curvature is the identity. s = |a|."""

    def __init__(self, rows: CumulantRows, factor: Array) -> None:
        self.rows, self._factor, p = rows, factor, factor.shape[1]
        self.p, self.variances = p, np.empty(rows.n)
        # sum w a a', the trace t of T, and sum w s^2 a a'
        self.information, self.trace, self.spread = np.zeros((p, p)), np.zeros(p), np.zeros((p, p))
        for part, a in rows.chunks(factor):
            variances = self.variances[part] = np.einsum("ji,ji->i", a, a)
            self.trace += a @ (rows.weights.third[part] * variances)
            a *= np.sqrt(rows.weights.second[part])
            self.information += a @ a.T
            a *= np.sqrt(variances)
            self.spread += a @ a.T

    def pairs(self) -> Iterator[tuple[slice, Array, Array]]:
        """Also the upper triangle of each a a', with sqrt(2) off the diagonal, so that it has the same norm."""
        starts = np.cumsum([0, *range(self.p, 0, -1)])
        for part, a in self.rows.chunks(self._factor, starts[-1]):
            products, scaled = np.empty((starts[-1], a.shape[1])), math.sqrt(2) * a
            for j in range(self.p):
                np.multiply(a[j], a[j], out=products[starts[j]])
                np.multiply(a[j], scaled[j + 1 :], out=products[starts[j] + 1 : starts[j + 1]])
            yield part, a, products

    def unfolded_third(self) -> Array:
        """T, with a column for each of the `pairs`."""
        return functools.reduce(
            np.add, ((a * self.rows.weights.third[part]) @ products.T for part, a, products in self.pairs())
        )

    def third_gram(self) -> Array:
        """The p x p matrix of sum_kl T_ikl T_jkl, through T itself or through the rows' inner products."""
        thirds = self.rows.weights.third
        if cost_by_pairs(self.p) < 2 * self.rows.n:
            unfolded = self.unfolded_third()
            return unfolded @ unfolded.T
        a = np.hstack([chunk for _, chunk in self.rows.chunks(self._factor)])
        weighted, step = a * thirds, 1 + CHUNK_ENTRIES // 16 // self.p
        result = np.zeros((self.p, self.p))
        for part in (slice(start, start + step) for start in range(0, self.rows.n, step)):
            result += weighted[:, part] @ (np.square(a[:, part].T @ a) @ weighted.T)
        return result


def cost_by_pairs(p: int) -> float:
    return p**2 / 2 if p**3 / 2 <= MAX_MATRIX_ENTRIES else math.inf
