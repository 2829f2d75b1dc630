"""What the third and fourth derivatives add to the Laplace approximation. These are expansions, and not bounds."""

import functools
import math
from statistics import NormalDist

import numpy as np

from fastlap import _checks
from fastlap._threads import serial_blas
from fastlap._types import Array
from fastlap.models.cumulants import CumulantRows, Whitened
from fastlap.results.laplace import Laplace

MAX_EVIDENCE_COST = 1e13
# Of a design with more entries than this, only rows whose linear predictor has more than this sd shape draws and
# predictions. The others can change a skewness by no more than that sd.
MAX_ENTRIES, SLIGHT = 2**20, 0.1
MAX_TENSOR_DIM = 64
BLOCK_ENTRIES = 2**18


class NextOrder:
    """`mean`, `skewness`, `interval` and `log_evidence`, each one order better than Laplace's.

    Where Laplace's Gaussian is standard, the log posterior is -|z|^2 / 2 - T[z, z, z] / 6 and so on. `shift` is the
    length of the mean's move there, |t| / 2 with t the trace of T. `fourth_order` is the largest eigenvalue of
    sum w E_4(3 s) s^2 a a' (see models/cumulants.py): it is at least the square of every skewness, and it has no
    cancellation, so it also sees symmetric data, and rows of tiny weight that cut the posterior off within 3 sds.
    """

    @np.errstate(all="ignore")
    def __init__(self, laplace: Laplace, rows: CumulantRows, threads: int) -> None:
        self.laplace, self._rows, factor, shear = laplace, rows, laplace.factor, laplace.model.shear
        cov = factor @ factor.T
        pull, cubes, quartic = rows.compile().survey(np.vstack([cov, shear.apply(cov)[:, shear.index]]), threads)
        cubes[shear.index] = cubes[-1]
        self._trace, quartic = pull @ factor, factor.T @ quartic @ factor
        self.mean = laplace.mode - laplace.root @ self._trace / 2
        self.skewness = -cubes[:-1] / laplace.sd**3
        self.shift = float(np.linalg.norm(self._trace)) / 2
        finite = np.isfinite(quartic).all() and np.isfinite(self.skewness).all()
        self.fourth_order = float(np.linalg.eigvalsh(quartic)[-1]) if finite else math.inf

    def interval(self, level: float = 0.95) -> Array:
        """Equal-tailed, of shape (dim, 2)."""
        score = NormalDist().inv_cdf((1 - _checks.between("level", level, 0, 1)) / 2)
        return (self.mean + self.laplace.sd * skewed_scores(np.array([score, -score]), self.skewness)).T

    @functools.cached_property
    @serial_blas
    def log_evidence(self) -> float | None:
        """Laplace's, plus the means of the quartic term and of half the square of the cubic one."""
        if self.laplace.log_evidence is None:
            return None
        rows, whitened = self._rows, Whitened(self._rows, self.laplace.factor)
        if whitened.third_gram_cost > MAX_EVIDENCE_COST:
            raise ValueError(
                f"The next-order evidence of {rows.n} rows and {rows.p} coefficients needs "
                f"{whitened.third_gram_cost:.0e} multiplications, past the limit of {MAX_EVIDENCE_COST:.0e}. "
                "Use Laplace's log_evidence, or that of fl.accuracy."
            )
        quartic = rows.weights.fourth @ whitened.variances**2
        if rows.observations:  # a fourth cumulant is the moment less three squared variances
            quartic -= (np.trace(whitened.information) ** 2 + 2 * np.sum(whitened.information**2)) / rows.observations
        cubic = self._trace @ self._trace / 8 + np.trace(whitened.third_gram()) / 12
        return float(self.laplace.log_evidence - quartic / 8 + cubic)

    def transform(self, noise: Array) -> Array:
        """Standard normal rows, made into draws with this mean and these third cumulants."""
        third = self._third
        return self.mean + (noise - (third.twice(noise) - third.trace) / 6) @ self.laplace.root.T

    def skewness_along(self, directions: Array) -> Array:
        """Of u . z, for each unit row u."""
        return -np.einsum("ij,ij->i", self._third.twice(directions), directions)

    @functools.cached_property
    def _third(self) -> "ThirdDerivative":
        rows, columns, weights = self._rows, [], []
        for part, a in rows.chunks(self.laplace.factor):
            kept = np.einsum("ji,ji->i", a, a) >= SLIGHT**2 * (rows.n * rows.p > MAX_ENTRIES)
            columns.append(a[:, kept])
            weights.append(rows.weights.third[part][kept])
        return ThirdDerivative(np.hstack(columns), np.concatenate(weights))

    def __repr__(self) -> str:
        return f"NextOrder(shift={self.shift:.3g}, fourth_order={self.fourth_order:.3g})"


class ThirdDerivative:
    """T = sum_i weights_i a_i^3 for the columns a_i, held as a tensor if that is the smaller."""

    def __init__(self, a: Array, weights: Array) -> None:
        self.trace = a @ (weights * np.einsum("ji,ji->i", a, a))
        as_tensor = len(a) <= MAX_TENSOR_DIM and len(a) ** 2 < a.shape[1]
        self._first = np.hstack([(a * (weights * row)) @ a.T for row in a]) if as_tensor else a
        self._second = None if as_tensor else (a * weights).T

    def twice(self, vectors: Array) -> Array:
        """T[u, u, .] for each row u."""
        result, dim = np.empty_like(vectors), vectors.shape[1]
        step = 16 + BLOCK_ENTRIES // (1 + self._first.shape[1])
        for rows in (slice(start, start + step) for start in range(0, len(vectors), step)):
            once = vectors[rows] @ self._first
            if self._second is None:
                result[rows] = np.einsum("ijk,ik->ij", once.reshape(-1, dim, dim), vectors[rows])
            else:
                result[rows] = np.square(once, out=once) @ self._second
        return result


def skewed_scores(scores: Array, skewness: Array) -> Array:
    """Cornish and Fisher's quantiles, of shape (scores, skewnesses). They stay level past the parabola's turn."""
    z = scores[:, None]
    turned = z * skewness < -3
    z = np.where(turned, -3 / np.where(turned, skewness, 1), z)
    return z + skewness * (z * z - 1) / 6
