"""Radial bounds on the log ratio of the posterior to Laplace, over all of space. docs/accuracy.md has the proofs.

Where Laplace is standard normal, that ratio is delta(z) = logp(z) - logp(0) + |z|^2 / 2, up to a constant.
"""

import math

import numpy as np

from fastlap._util.types import Array
from fastlap.engine.accuracy.suprema import Suprema
from fastlap.engine.cumulants.remainder import exp_remainder
from fastlap.engine.cumulants.rows import CumulantRows
from fastlap.engine.cumulants.whitened import WhitenedRows

WIDTH, BEYOND_THE_BULK = 0.005, 28


class Envelopes:
    """By shell: `low` <= delta <= `high`, and the curvature is at least `curvatures` throughout the outer ball.

    `log_masses` are at least the logs of the shells' probabilities under Laplace. `log_tail` bounds the log of
    E[exp(delta)] beyond the last. `slope` is the length of the gradient at the computed mode.
    """

    @np.errstate(all="ignore")
    def __init__(self, rows: CumulantRows, whitened: WhitenedRows, suprema: Suprema, slope: float) -> None:
        self.p = p = whitened.p
        self.radii = r = WIDTH * np.arange(1, (math.sqrt(p) + BEYOND_THE_BULK) / WIDTH)
        third, fourth, y = suprema.third, suprema.fourth, r * suprema.longest
        self.log_normalisers = rows.log_normaliser_bounds(r, suprema.longest)
        loss = rows.curvature_loss_bounds(r, third, fourth, suprema.longest)
        of_prior = 1 - np.linalg.eigvalsh(whitened.information)[-1] - 1e-9
        self.curvatures = np.maximum(np.exp(-loss), max(of_prior, 0))

        # Twice integrated, with each shell's curvature taken at its outer edge.
        rises = slope + np.cumsum(WIDTH * (1 - self.curvatures))
        self.high = np.cumsum(WIDTH * (rises - WIDTH * (1 - self.curvatures) / 2))
        self.low = -(slope * r + third * r**3 / 6 + fourth * r**4 * exp_remainder(4, y) / 24)
        self.log_peaks = self.log_chi_density(np.clip(math.sqrt(p - 1), r - WIDTH, r))
        self.log_masses = self.log_peaks + math.log(WIDTH)
        self.log_tail = self._log_tail(r[-1] - rises[-1])

    def log_chi_density(self, r: Array) -> Array:
        constant = (self.p / 2 - 1) * math.log(2) + math.lgamma(self.p / 2)
        return ((self.p - 1) * np.log(r) if self.p > 1 else 0) - r * r / 2 - constant

    def _log_tail(self, decay: float) -> float:
        """The convex r^2 / 2 - high(r) goes on along its tangent, whose slope is `decay`."""
        if not decay > 0:
            return math.inf
        edge, p = self.radii[-1], self.p
        # Two bounds on the integral of (r / edge)^(p - 1) exp(-decay (r - edge)) from the edge on.
        whole = math.lgamma(p) + decay * edge - p * math.log(decay) - (p - 1) * math.log(edge)
        tangent = -math.log(decay - (p - 1) / edge) if decay > (p - 1) / edge else math.inf
        return float(self.log_chi_density(self.radii[-1:])[0] + self.high[-1] + min(whole, tangent))
