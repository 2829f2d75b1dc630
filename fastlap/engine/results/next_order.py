"""What the third and fourth derivatives add to the Laplace approximation. These are expansions, and not bounds."""

import math

import numpy as np

from fastlap._util.lazy import cached_property
from fastlap._util.threads import serial_blas
from fastlap.engine.cumulants.rows import CumulantRows, HasCumulants, SummedCumulants
from fastlap.engine.cumulants.slices import ParameterSlices, holding_fixed
from fastlap.engine.cumulants.third import ThirdDerivative
from fastlap.engine.model.protocols import owns_data, require_unchanged
from fastlap.engine.results.laplace import Laplace
from fastlap.engine.results.skew import SkewCorrection

# The evidence is refused past this many multiplications, which would take many minutes.
MAX_EVIDENCE_COST = 1e13
# Saving finds the evidence by itself up to this many, which take a few seconds. It covers 1e6 rows of 30 columns.
MAX_EVIDENCE_COST_TO_SAVE = 2e10
# A design of up to this many entries shapes draws and predictions with all its rows, as that costs little.
MAX_ENTRIES_FOR_ALL_ROWS = 2**20
# A larger one leaves out the rows whose linear predictor has less than this sd. Together they can change a skewness by
# no more than this, and so the end of a 95% interval by under 0.05 sd.
NEGLIGIBLE_PREDICTOR_SD = 0.1

# A parameter's own departure from a Gaussian counts this many times. Its exponential, which is what is reported,
# magnifies the error in the long tail that a likelihood has where it levels off.
OWN_SIZE_WEIGHT = 2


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
        self._rows = rows
        # Every row is whitened by all the coordinates at once, so this work is dense by nature.
        root, p, moved = laplace.internal_precision.dense_root(), rows.p, laplace.coordinates.shear.moved
        model = laplace.model
        radial = model.radial_term(laplace.centre) if isinstance(model, HasCumulants) else None
        loadings = np.vstack([root[p:], radial.gradient @ root[:p]]) if radial else root[p:]
        self.slices: ParameterSlices | None = None
        if len(loadings):
            self.slices = ParameterSlices(model.target(threads), laplace.centre, root, loadings)
            root = holding_fixed(root[:p], self.slices.axes)
        self._root = root
        # The skewness of a coordinate that the shear moves needs its covariances with the internal coordinates.
        covariances = np.vstack([root @ root.T, laplace.root[moved] @ root.T])
        internal_trace, sums, internal_quartic = rows.correction_sums(covariances, threads)
        cubes = np.zeros(laplace.coordinates.dim)
        cubes[:p], cubes[moved] = sums[:p], sums[p:]
        self._trace = internal_trace @ root
        quartic = root.T @ internal_quartic @ root
        self.fourth_order = float(np.linalg.eigvalsh(quartic)[-1]) if np.isfinite(quartic).all() else math.inf
        if self.slices:
            self._trace += self.slices.trace
            cubes += self.slices.cubes(laplace.root)
            self.fourth_order = max(self.fourth_order + self.slices.size, OWN_SIZE_WEIGHT * self.slices.marginal_size)
        radial_size, self._radial_fourth_trace = radial.fourth_order(root) if radial else (0.0, 0.0)
        self.fourth_order += radial_size
        self.mean = laplace.mode - laplace.root @ self._trace / 2
        self.skewness = -cubes / laplace.sd**3
        self.shift = float(np.linalg.norm(self._trace)) / 2
        squared_skewness = float(np.square(self.skewness).max())
        self.fourth_order = max(self.fourth_order, squared_skewness) if math.isfinite(squared_skewness) else math.inf

    @cached_property
    @serial_blas
    def log_evidence(self) -> float | None:
        """Laplace's log evidence, plus the means of the quartic term and of half the square of the cubic one."""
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
        quartic, squared_third = rows.evidence_terms(self._root)
        if self.slices:
            quartic, squared_third = quartic + self.slices.fourth_trace, squared_third + self.slices.squared_norm
        cubic = self._trace @ self._trace / 8 + squared_third / 12
        return float(self.laplace.log_evidence - (quartic + self._radial_fourth_trace) / 8 + cubic)

    @cached_property
    def third(self) -> ThirdDerivative:
        """The tensor T, which takes another pass over the rows."""
        require_unchanged(self.laplace.model)
        large = self._rows.n * self._rows.p > MAX_ENTRIES_FOR_ALL_ROWS
        of_rows = self._rows.third(self._root, NEGLIGIBLE_PREDICTOR_SD if large else 0.0)
        return self.slices.added_to(of_rows) if self.slices else of_rows

    def _evidence_is_at_hand(self) -> bool:
        already_found = "log_evidence" in vars(self)
        if already_found or self.laplace.log_evidence is None:
            return True
        if self._rows.third_gram_cost > MAX_EVIDENCE_COST_TO_SAVE:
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
