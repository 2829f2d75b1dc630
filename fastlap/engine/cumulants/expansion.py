"""The third and fourth derivatives of a log density at a point, from all its parts, and how large they are."""

import math

import numpy as np

from fastlap._util.lazy import cached_property
from fastlap._util.types import Array
from fastlap.engine.cumulants.rows import CumulantRows, HasCumulants, SummedCumulants
from fastlap.engine.cumulants.slices import ParameterSlices, holding_fixed
from fastlap.engine.cumulants.third import ThirdDerivative
from fastlap.engine.model.contract import Model

# The evidence is refused past this many multiplications, which would take many minutes.
MAX_EVIDENCE_COST = 1e13
# A design of up to this many entries shapes draws and predictions with all its rows, as that costs little.
MAX_ENTRIES_FOR_ALL_ROWS = 2**20
# A larger one leaves out the rows whose linear predictor has less than this sd. Together they can change a skewness by
# no more than this, and so the end of a 95% interval by under 0.05 sd.
NEGLIGIBLE_PREDICTOR_SD = 0.1

# A parameter's own departure from a Gaussian counts this many times. Its exponential, which is what is reported,
# magnifies the error in the long tail that a likelihood has where it levels off.
OWN_SIZE_WEIGHT = 2
# Where the density is log-concave in them too, the parameters' size counts for only this share. The gap between two
# cuts with m rows in it has the size 10 / m, and its Gaussian errs by 1 / m of its variance.
LOG_CONCAVE_WEIGHT = 0.4


class Expansion:
    """At the internal point `centre`, the log density of centre + `root` z is -|z|^2 / 2 - T[z, z, z] / 6 and so on.

    `parameters` has a row for each of the family's own that is free to move, and `watched` one for each further linear
    function whose skewness is wanted. Both are functions of z.

    Attributes
    ----------
    trace
        That of T. The mean of z is minus half of it.
    cubes
        The rows' part of T[u, u, u], for the rows u of `root` that are coefficients and then for those `watched`.
    slices
        The derivatives that involve the `parameters`, if there are any.
    rows_size, size
        The fourth-order size that `NextOrder` defines, without those derivatives and with them.
    total_size
        The sum over all directions of what `rows_size` is the largest of.
    """

    @np.errstate(all="ignore")
    def __init__(
        self,
        model: Model,
        rows: CumulantRows | SummedCumulants,
        centre: Array,
        root: Array,
        parameters: Array,
        watched: Array,
        threads: int,
    ) -> None:
        self.rows, p = rows, rows.p
        radial = model.radial_term(centre) if isinstance(model, HasCumulants) else None
        loadings = np.vstack([parameters, radial.gradient @ root[:p]]) if radial else parameters
        self.slices = ParameterSlices(model.target(threads), centre, root, loadings) if len(loadings) else None
        self._root = root = holding_fixed(root[:p], self.slices.axes) if self.slices else root[:p]
        internal_trace, self.cubes, internal_quartic = rows.correction_sums(
            np.vstack([root, watched]) @ root.T, threads
        )
        self.trace = internal_trace @ root
        quartic = root.T @ internal_quartic @ root
        radial_size, self._radial_fourth_trace = radial.fourth_order(root) if radial else (0.0, 0.0)
        largest = float(np.linalg.eigvalsh(quartic)[-1]) if np.isfinite(quartic).all() else math.inf
        self.size = self.rows_size = largest + radial_size
        self.total_size = float(np.trace(quartic))
        if self.slices:
            self.trace += self.slices.trace
            if model.traits.log_concave:
                self.size += LOG_CONCAVE_WEIGHT * self.slices.size
            else:
                self.size = max(self.size + self.slices.size, OWN_SIZE_WEIGHT * self.slices.marginal_size + radial_size)

    @property
    def shift(self) -> float:
        """How many sds the mean lies from the centre."""
        return float(np.linalg.norm(self.trace)) / 2

    @cached_property
    def third(self) -> ThirdDerivative:
        """The tensor T, which takes another pass over the rows."""
        is_large = self.rows.n * self.rows.p > MAX_ENTRIES_FOR_ALL_ROWS
        of_rows = self.rows.third(self._root, NEGLIGIBLE_PREDICTOR_SD if is_large else 0.0)
        return self.slices.added_to(of_rows) if self.slices else of_rows

    def log_mass(self) -> float:
        """What the mean of the quartic term, and half that of the cubic one's square, add to Laplace's log evidence."""
        rows = self.rows
        if rows.third_gram_cost > MAX_EVIDENCE_COST:
            raise ValueError(
                f"The next-order evidence of {rows.n} rows and {rows.p} coefficients needs "
                f"{rows.third_gram_cost:.0e} multiplications, past the limit of {MAX_EVIDENCE_COST:.0e}. "
                "Use Laplace's log_evidence, or that of fl.accuracy."
            )
        quartic, squared_third = rows.evidence_terms(self._root)
        if self.slices:
            quartic, squared_third = quartic + self.slices.fourth_trace, squared_third + self.slices.squared_norm
        return float(self.trace @ self.trace / 8 + squared_third / 12 - (quartic + self._radial_fourth_trace) / 8)
