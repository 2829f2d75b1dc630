"""The higher derivatives of the likelihoods that Spokoiny's theory covers, in one form for them all.

Each is a set of rows x_i with a cumulant function b. With w = b'' and c = b''' / w, minus the Hessian is
sum w x x', and minus the third derivative is T = sum w c x^3. The rows of a log-density model are its quadrature
nodes, centred, with w = n P and c = 1.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from fastlap._core.cumulants import Cumulants
from fastlap._core.regression import ROWS_PER_BLOCK
from fastlap._types import Array
from fastlap.models.blocks import as_blocks

CHUNK_ENTRIES = 2**18
MAX_MATRIX_ENTRIES = 2**26


class CumulantRows:
    """Logistic rows, or else Poisson ones. `observations` is the n of a log-density model, and None for a GLM."""

    def __init__(self, blocks: Array, n: int, point: Array, logistic: bool, observations: float | None = None) -> None:
        self._blocks, self._point = blocks, point
        self.n, self.p, self.logistic, self.observations = n, len(point), logistic, observations

    @classmethod
    def of_nodes(cls, psi: Array, weights: Array, point: Array, observations: float) -> Self:
        log_masses = psi @ point + np.log(weights)
        log_masses -= np.logaddexp.reduce(log_masses)
        others: list[Array] = [log_masses + math.log(observations), np.ones(len(psi))]
        return cls(as_blocks(psi, np.exp(log_masses) @ psi, others), len(psi), 0 * point, False, observations)

    def compile(self) -> Cumulants:
        return Cumulants(self._blocks, self.n, self.logistic, self._point)

    @functools.cached_property
    def weights(self) -> "Weights":
        log_counts, log_weights, skews = self.compile().rows()
        weights = np.exp(log_weights)
        # For the logistic, 6 mu (1 - mu) = 1.5 (1 - c^2).
        return Weights(log_counts, log_weights, weights, weights * skews, weights * (1.5 * skews**2 - 0.5))

    def chunks(self, factor: Array, width: int = 0) -> Iterator[tuple[slice, Array]]:
        """factor' x for some rows at a time, of shape (p, rows). `width` is how much the caller makes of each row."""
        step = 1 + CHUNK_ENTRIES // (ROWS_PER_BLOCK * max(self.p, width))
        for block in range(0, len(self._blocks), step):
            columns = self._blocks[block : block + step, : self.p, :ROWS_PER_BLOCK].transpose(1, 0, 2)
            rows = slice(block * ROWS_PER_BLOCK, min((block + step) * ROWS_PER_BLOCK, self.n))
            yield rows, factor.T @ columns.reshape(self.p, -1)[:, : rows.stop - rows.start]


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

    @property
    def third_gram_cost(self) -> float:
        """In multiplications."""
        return self.rows.n * self.p * min(self._cost_by_pairs, 2 * self.rows.n)

    def third_gram(self) -> Array:
        """The p x p matrix of sum_kl T_ikl T_jkl, through T itself or through the rows' inner products."""
        thirds = self.rows.weights.third
        if self._cost_by_pairs < 2 * self.rows.n:
            unfolded = sum((a * thirds[part]) @ products.T for part, a, products in self.pairs())
            return unfolded @ np.transpose(unfolded)
        a = np.hstack([chunk for _, chunk in self.rows.chunks(self._factor)])
        weighted, step = a * thirds, 1 + CHUNK_ENTRIES // 16 // self.p
        result = np.zeros((self.p, self.p))
        for part in (slice(start, start + step) for start in range(0, self.rows.n, step)):
            result += weighted[:, part] @ (np.square(a[:, part].T @ a) @ weighted.T)
        return result

    @property
    def _cost_by_pairs(self) -> float:
        return self.p**2 / 2 if self.p**3 / 2 <= MAX_MATRIX_ENTRIES else math.inf
