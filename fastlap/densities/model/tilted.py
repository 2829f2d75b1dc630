"""An importance proposal for the coefficients of a log density."""

import numpy as np

from fastlap._core.simd import simd
from fastlap._util.types import Array
from fastlap.engine.importance.components import Component
from fastlap.engine.model.precision import DensePrecision, Precision
from fastlap.engine.results.next_order import NextOrder

# The share of multivariate Cauchy draws. It is far below the usual one, as these tails are at worst exponential.
LOG_CONCAVE_RADIAL = 0.02
# Only the most skewed coefficients are tilted. Each further one costs an exponential for every draw.
TILTED_AXES = 16
# The tilted draws are centred this many sds out, plus the skewness. That is a little past the promised quantile.
TILT = 2.4
# Their share is this times the norm of the skewnesses, up to MAX_TILTED_SHARE. It trades draws in the long tails
# against draws in the middle, and bears on the time that sampling takes but not on its answer.
SHARE_PER_SKEWNESS = 0.3
MAX_TILTED_SHARE = 0.25
# A skewness counts as at least the first, so that the axes' chances are defined, and at most the second, which is that
# of an exponential law.
LEAST_SKEWNESS = 0.01
MAX_SKEWNESS = 2.0
# Exponents are clipped here, short of overflow. So far out, the Cauchy part is all of the proposal's density.
MAX_EXPONENT = 600


class TiltedProposal(Component):
    """For a log density, whose only long tails are those of a few skewed coefficients, where the data run out.

    It is centred on the next-order mean, and its axial draws are normal about a point in each of those tails. Their
    quantiles then need no more draws than the others do.
    """

    def __init__(self, terms: NextOrder) -> None:
        super().__init__(terms.mean, _precision_towards_mean(terms), radial=LOG_CONCAVE_RADIAL)
        skewed = np.argsort(-np.abs(terms.skewness), kind="stable")[:TILTED_AXES]
        sizes = np.clip(np.abs(terms.skewness[skewed]), LEAST_SKEWNESS, MAX_SKEWNESS)
        self._axes = self._axes[skewed]
        self._chances = sizes**2 / (sizes @ sizes)
        self._tilts = TILT + sizes
        self._axial = min(SHARE_PER_SKEWNESS * float(np.linalg.norm(sizes)), MAX_TILTED_SHARE)

    def _along(self, chosen: Array, rng: np.random.Generator) -> Array:
        """Where the axial draws lie on their axes. They take one side, as their mirror images go to the other."""
        return self._tilts[chosen] + rng.standard_normal(len(chosen))

    def _axial_ratios(self, along: Array) -> Array:
        """The log of their density over the normal one. For both sides that is cosh(tilt along) exp(-tilt^2 / 2)."""
        along *= self._tilts[:, None]
        growths = simd.exp(np.clip(along, -MAX_EXPONENT, MAX_EXPONENT, out=along))
        growths += 1 / growths
        return simd.log(self._chances * np.exp(-(self._tilts**2) / 2) / 2 @ growths)


def _precision_towards_mean(terms: NextOrder) -> Precision:
    """The average of the curvatures at the mode and at the mean, which is wider than Laplace's along the long tails."""
    laplace = terms.laplace
    try:
        return DensePrecision.from_matrix(-(laplace.internal_hessian + laplace.model.target()(terms.mean, 2)[2]) / 2)
    except np.linalg.LinAlgError:  # rounded data are not log-concave
        return laplace.internal_precision
