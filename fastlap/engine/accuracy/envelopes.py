"""Bounds on delta, the log ratio of the posterior to Laplace's Gaussian, at each distance from the mode.

They cover all of space. docs/methods/laplace_accuracy.md has the proofs.
"""

import math

import numpy as np

from fastlap._util.types import Array
from fastlap.engine.accuracy.suprema import ROUNDING, Suprema
from fastlap.engine.cumulants.remainder import exp_remainder
from fastlap.engine.cumulants.rows import CumulantRows
from fastlap.engine.cumulants.whitened import WhitenedRows

# In sds. Any width is valid. A shell takes its worst point's values, so thin ones are tight, and 6000 cost little.
SHELL_WIDTH = 0.005
# The shells reach this many sds past sqrt(p). A Gaussian has under exp(-392) left there, and a tangent bounds the rest.
REACH = 28


class Envelopes:
    """Bounds for each of many thin spherical shells. `slope` bounds the gradient that is left at the computed mode.

    Attributes
    ----------
    radii
        The shells' outer edges.
    low, high
        delta lies between them throughout a shell.
    curvatures
        The least curvature of minus the log posterior within each radius.
    log_normalisers
        The most that the log of the weights' common divisor rises within each radius.
    log_peaks, log_masses
        The logs of the greatest density of the radius in each shell under Laplace, and of that times the width.
    log_tail
        The log of a bound on the part of E[exp(delta)] beyond the last shell.
    """

    @np.errstate(all="ignore")
    def __init__(self, rows: CumulantRows, whitened: WhitenedRows, suprema: Suprema, slope: float) -> None:
        self.p = whitened.p
        self.radii = r = SHELL_WIDTH * np.arange(1, (math.sqrt(self.p) + REACH) / SHELL_WIDTH)
        self.log_normalisers = rows.log_normaliser_bounds(r, suprema.longest)

        losses = rows.curvature_loss_bounds(r, suprema.third, suprema.fourth, suprema.longest)
        least_of_prior = 1 - np.linalg.eigvalsh(whitened.information)[-1] - ROUNDING
        self.curvatures = np.maximum(np.exp(-losses), max(least_of_prior, 0))

        # Along a ray, delta'' is at most 1 - curvature. This integrates twice, taking each shell at its outer edge.
        slope_gains = SHELL_WIDTH * (1 - self.curvatures)
        slopes = slope + np.cumsum(slope_gains)
        self.high = np.cumsum(SHELL_WIDTH * (slopes - slope_gains / 2))
        quartic = suprema.fourth * r**4 * exp_remainder(4, r * suprema.longest) / 24
        self.low = -(slope * r + suprema.third * r**3 / 6 + quartic)

        self.log_peaks = self.log_chi_density(np.clip(math.sqrt(self.p - 1), r - SHELL_WIDTH, r))
        self.log_masses = self.log_peaks + math.log(SHELL_WIDTH)
        self.log_tail = self._log_tail(decay=r[-1] - slopes[-1])

    def log_chi_density(self, r: Array) -> Array:
        """The log density of the length of a standard normal vector."""
        constant = (self.p / 2 - 1) * math.log(2) + math.lgamma(self.p / 2)
        log_areas = (self.p - 1) * np.log(r) if self.p > 1 else 0
        return log_areas - r * r / 2 - constant

    def _log_tail(self, decay: float) -> float:
        """Beyond the last shell, the convex r^2 / 2 - high(r) stays above its tangent, whose slope is `decay`."""
        if not decay > 0:
            return math.inf
        edge, p = self.radii[-1], self.p
        # Two bounds on the log of the integral of (r / edge)^(p - 1) exp(-decay (r - edge)) from the edge on.
        from_zero = math.lgamma(p) + decay * edge - p * math.log(decay) - (p - 1) * math.log(edge)
        by_tangent = -math.log(decay - (p - 1) / edge) if decay > (p - 1) / edge else math.inf
        return float(self.log_chi_density(self.radii[-1:])[0] + self.high[-1] + min(from_zero, by_tangent))
