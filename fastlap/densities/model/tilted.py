"""An importance proposal for the coefficients of a log density."""

import numpy as np

from fastlap._core.simd import simd
from fastlap._util.types import Array
from fastlap.engine.importance.components import Component
from fastlap.engine.results.next_order import NextOrder

# A component's radial share and largest axial one, for tails that are at worst exponential; and the axes to tilt.
LOG_CONCAVE_RADIAL, MOST_TILTED, TILTED_AXES = 0.02, 0.3, 16
TILT, SHARE_PER_SKEWNESS = 2.4, 0.3  # in sds, plus the skewness, a little past the quantile that is promised


class TiltedProposal(Component):
    """For a log density, whose only long tails are those of a few skewed coefficients, where the data run out.

    It is centred on the next-order mean, and its axial draws are normal about a point in each of those tails. Their
    quantiles then need no more draws than the others do.
    """

    def __init__(self, terms: NextOrder) -> None:
        super().__init__(terms.mean, terms.laplace.internal_precision, radial=LOG_CONCAVE_RADIAL)
        skewed = np.argsort(-np.abs(terms.skewness), kind="stable")[:TILTED_AXES]
        sizes = np.clip(np.abs(terms.skewness[skewed]), 0.01, 2)
        self._axes, self._chances = self._axes[skewed], sizes**2 / (sizes @ sizes)
        self._tilts = TILT + sizes
        self._axial = min(SHARE_PER_SKEWNESS * float(np.linalg.norm(sizes)), MOST_TILTED)

    def _along(self, chosen: Array, rng: np.random.Generator) -> Array:
        """On one side, as the mirror images go to the other."""
        return self._tilts[chosen] + rng.standard_normal(len(chosen))

    def _axial_ratios(self, along: Array) -> Array:
        """Of both sides together: cosh(tilt along) exp(-tilt^2 / 2)."""
        along *= self._tilts[:, None]
        growths = simd.exp(np.clip(along, -600, 600, out=along))  # past that, the Cauchy part is all
        growths += 1 / growths
        return simd.log(self._chances * np.exp(-(self._tilts**2) / 2) / 2 @ growths)
