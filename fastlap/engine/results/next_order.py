"""What the third and fourth derivatives add to the Laplace approximation. These are expansions, and not bounds."""

import math
from statistics import NormalDist

import numpy as np

from fastlap._util import checks
from fastlap._util.lazy import cached_property
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array
from fastlap.engine.cumulants.rows import CumulantRows, SummedCumulants
from fastlap.engine.cumulants.third import ThirdDerivative
from fastlap.engine.model.protocols import require_unchanged
from fastlap.engine.results.laplace import Laplace

MAX_EVIDENCE_COST = 1e13
# Of a design with more entries than this, only rows whose linear predictor has more than this sd shape draws and
# predictions. The others can change a skewness by no more than that sd.
MAX_ENTRIES, SLIGHT = 2**20, 0.1


class NextOrder:
    """`mean`, `skewness`, `interval` and `log_evidence`, each one order better than Laplace's.

    Where Laplace's Gaussian is standard, the log posterior is -|z|^2 / 2 - T[z, z, z] / 6 and so on. `shift` is the
    length of the mean's move there, |t| / 2 with t the trace of T. `fourth_order` is the largest eigenvalue of
    sum w E_4(3 s) s^2 a a' (see models/cumulants.py): it is at least the square of every skewness, and it has no
    cancellation, so it also sees symmetric data, and rows of tiny weight that cut the posterior off within 3 sds.
    """

    @np.errstate(all="ignore")
    def __init__(self, laplace: Laplace, rows: CumulantRows | SummedCumulants, threads: int) -> None:
        self.laplace, self._rows, factor, shear = laplace, rows, laplace.factor, laplace.coordinates.shear
        cov, moved = factor @ factor.T, shear.moved
        # The skewness of a coordinate that the shear moves needs its covariances with the internal ones.
        pull, cubes, quartic = rows.correction_sums(np.vstack([cov, laplace.root[moved] @ factor.T]), threads)
        cubes[moved] = cubes[len(cov) :]
        self._trace, quartic = pull @ factor, factor.T @ quartic @ factor
        self.mean = laplace.mode - laplace.root @ self._trace / 2
        self.skewness = -cubes[: len(cov)] / laplace.sd**3
        self.shift = float(np.linalg.norm(self._trace)) / 2
        finite = np.isfinite(quartic).all() and np.isfinite(self.skewness).all()
        self.fourth_order = float(np.linalg.eigvalsh(quartic)[-1]) if finite else math.inf

    def interval(self, level: float = 0.95) -> Array:
        """Equal-tailed, of shape (dim, 2)."""
        return self.beyond((1 - checks.between("level", level, 0, 1)) / 2)

    def beyond(self, tail: float) -> Array:
        """The same, by the probability past each end."""
        return (self.mean + self.laplace.sd * skewed_scores(tail_scores(tail), self.skewness)).T

    @cached_property
    @serial_blas
    def log_evidence(self) -> float | None:
        """Laplace's, plus the means of the quartic term and of half the square of the cubic one."""
        if self.laplace.log_evidence is None:
            return None
        require_unchanged(self.laplace.model)
        rows = self._rows
        if rows.third_gram_cost > MAX_EVIDENCE_COST:
            raise ValueError(
                f"The next-order evidence of {rows.n} rows and {rows.p} coefficients needs "
                f"{rows.third_gram_cost:.0e} multiplications, past the limit of {MAX_EVIDENCE_COST:.0e}. "
                "Use Laplace's log_evidence, or that of fl.accuracy."
            )
        quartic, squared_third = rows.evidence_terms(self.laplace.factor)
        cubic = self._trace @ self._trace / 8 + squared_third / 12
        return float(self.laplace.log_evidence - quartic / 8 + cubic)

    def transform(self, noise: Array) -> Array:
        """Standard normal rows, made into draws with this mean and these third cumulants."""
        return self.mean + (noise - self._bend(noise)) @ self.laplace.root.T

    def transform_mirrored(self, noise: Array) -> Array:
        """The same for the rows and their negatives, side by side, in half the time."""
        middles = self.mean - self._bend(noise) @ self.laplace.root.T
        offsets = noise @ self.laplace.root.T
        return np.hstack([middles + offsets, middles - offsets]).reshape(2 * len(noise), -1)

    def _bend(self, noise: Array) -> Array:
        """Single precision is ample for a term that is itself a small correction."""
        return (self.third.twice(noise.astype(np.float32)) - self.third.trace) / 6

    def skewness_along(self, directions: Array) -> Array:
        """Of u . z, for each unit row u."""
        return -np.einsum("ij,ij->i", self.third.twice(directions), directions)

    @cached_property
    def third(self) -> ThirdDerivative:
        require_unchanged(self.laplace.model)
        return self._rows.third(self.laplace.factor, SLIGHT * (self._rows.n * self._rows.p > MAX_ENTRIES))

    def __repr__(self) -> str:
        return f"NextOrder(shift={self.shift:.3g}, fourth_order={self.fourth_order:.3g})"


def tail_scores(tail: float) -> Array:
    """The standard normal's quantiles this far from each end."""
    return np.array([1, -1]) * NormalDist().inv_cdf(tail)


def skewed_scores(scores: Array, skewness: Array) -> Array:
    """Cornish and Fisher's quantiles, of shape (scores, skewnesses). They stay level past the parabola's turn."""
    z = scores[:, None]
    turned = z * skewness < -3
    z = np.where(turned, -3 / np.where(turned, skewness, 1), z)
    return z + skewness * (z * z - 1) / 6
