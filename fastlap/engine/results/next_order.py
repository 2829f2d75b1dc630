"""What the third and fourth derivatives add to the Laplace approximation. These are expansions, and not bounds."""

import math

import numpy as np

from fastlap._util.lazy import cached_property
from fastlap._util.threads import serial_blas
from fastlap.engine.cumulants.expansion import Expansion
from fastlap.engine.cumulants.rows import CumulantRows, SummedCumulants
from fastlap.engine.cumulants.third import ThirdDerivative
from fastlap.engine.model.protocols import owns_data, require_unchanged
from fastlap.engine.results.laplace import Laplace
from fastlap.engine.results.skew import SkewCorrection

# Saving finds the evidence by itself up to this many multiplications, which take a few seconds. It covers 1e6 rows of
# 30 columns.
MAX_EVIDENCE_COST_TO_SAVE = 2e10


class NextOrder(SkewCorrection):
    """The `mean`, `skewness`, `interval` and `log_evidence` of a posterior, each one order better than Laplace's.

    Where Laplace's Gaussian is standard, the log posterior is -|z|^2 / 2 - T[z, z, z] / 6 and so on.

    Attributes
    ----------
    laplace : Laplace
        The approximation that is corrected.
    mean, skewness : ndarray of shape (dim,)
        Those of each coordinate, on the unconstrained scale.
    shift : float
        How many sds the mean lies from the mode. It is |t| / 2, where t is the trace of T.
    fourth_order : float
        The largest eigenvalue of sum f s^2 a a', over the whitened rows a of length s, where f is the size of a row's
        fourth derivative within 3 sds. For a logistic or Poisson row of weight w that is taken as w E_4(3 s). A
        family's own parameters add a term of the same kind. It is at least the square of every skewness. It sums
        positive terms only, so it is also large for symmetric data with heavy or cut-off tails, and for rows of tiny
        weight that cut the posterior off within 3 sds.
    """

    @np.errstate(all="ignore")
    def __init__(self, laplace: Laplace, rows: CumulantRows | SummedCumulants, threads: int) -> None:
        self.laplace = laplace
        # Every row is whitened by all the coordinates at once, so this work is dense by nature.
        root, p, moved = laplace.internal_precision.dense_root(), rows.p, laplace.coordinates.shear.moved
        self.expansion = expansion = Expansion(
            laplace.model, rows, laplace.centre, root, root[p:], laplace.root[moved], threads
        )
        cubes = np.zeros(laplace.coordinates.dim)
        cubes[:p], cubes[moved] = expansion.cubes[:p], expansion.cubes[p:]
        if expansion.slices:
            cubes += expansion.slices.cubes(laplace.root)
        self.mean = laplace.mode - laplace.root @ expansion.trace / 2
        self.skewness = -cubes / laplace.sd**3
        self.shift = expansion.shift
        squared_skewness = float(np.square(self.skewness).max())
        self.fourth_order = max(expansion.size, squared_skewness) if math.isfinite(squared_skewness) else math.inf

    @cached_property
    @serial_blas
    def log_evidence(self) -> float | None:
        """Laplace's log evidence, plus the means of the quartic term and of half the square of the cubic one."""
        if self.laplace.log_evidence is None:
            return None
        require_unchanged(self.laplace.model)
        return self.laplace.log_evidence + self.expansion.log_mass()

    @cached_property
    def third(self) -> ThirdDerivative:
        """The tensor T, which takes another pass over the rows."""
        require_unchanged(self.laplace.model)
        return self.expansion.third

    def _evidence_is_at_hand(self) -> bool:
        already_found = "log_evidence" in vars(self)
        if already_found or self.laplace.log_evidence is None:
            return True
        if self.expansion.rows.third_gram_cost > MAX_EVIDENCE_COST_TO_SAVE:
            return False
        try:
            _ = self.log_evidence
        except Exception:  # a file that has changed or a cluster that has gone can fail in any way
            if owns_data(self.laplace.model):
                raise
            return False
        return True

    def __repr__(self) -> str:
        return f"NextOrder(shift={self.shift:.3g}, fourth_order={self.fourth_order:.3g})"
