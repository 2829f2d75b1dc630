"""The distribution function of one log density in u, and its inverse."""

import math

import numpy as np
from numpy.polynomial import polynomial

from fastlap._core.density.design import BLOCK
from fastlap._core.simd import simd
from fastlap._util.types import Array
from fastlap.bases import Basis
from fastlap.bases.rules import CHECK_FACTOR, PanelRule, gauss

# An interpolant has half the order of the Gauss rule on its nodes, so it gets more panels than the fit needed: those
# of the checking rule, and at least this many.
MIN_PANELS = 512
# Newton's method stops at a step this small, as a share of a panel. What remains is about the square of that.
STEP_TOLERANCE = 1e-10
# Bisection alone would pass that tolerance in fewer steps than this.
MAX_STEPS = 50


class PanelCdf:
    """On each of many panels, the density is its interpolating polynomial in t, which runs from 0 to 1 across it."""

    def __init__(self, basis: Basis, v: Array, breaks: Array) -> None:
        rule = PanelRule(breaks).split(max(CHECK_FACTOR, math.ceil(MIN_PANELS / (len(breaks) - 1))))
        self._breaks = rule.breaks
        self._widths = np.diff(rule.breaks)
        heights = basis.series(rule.points, v)
        values = simd.exp(heights - heights.max()).reshape(-1, BLOCK) * self._widths[:, None]
        nodes, weights = gauss(BLOCK)
        masses = values @ weights
        # The coefficients of each polynomial and of its integral, with a column for each panel.
        self._densities = np.linalg.solve(np.vander(nodes, increasing=True), values.T / masses.sum())
        self._integrals = polynomial.polyint(self._densities)
        self._at_breaks = np.append(0, masses.cumsum())
        self._at_breaks /= self._at_breaks[-1]

    def cdf(self, u: Array) -> Array:
        panel = np.clip(np.searchsorted(self._breaks, u, side="right") - 1, 0, len(self._widths) - 1)
        t = (u - self._breaks[panel]) / self._widths[panel]
        below, above = self._at_breaks[panel], self._at_breaks[panel + 1]
        return np.clip(below + polynomial.polyval(t, self._integrals[:, panel], tensor=False), below, above)

    def ppf(self, q: Array) -> Array:
        """For q strictly between 0 and 1: Newton's method in each panel, with bisection wherever it strays."""
        panel = np.clip(np.searchsorted(self._at_breaks, q) - 1, 0, len(self._widths) - 1)
        wanted = q - self._at_breaks[panel]
        densities, integrals = self._densities[:, panel], self._integrals[:, panel]
        t = wanted / np.diff(self._at_breaks)[panel]
        low, high = np.zeros_like(t), np.ones_like(t)
        for _ in range(MAX_STEPS):
            excess = polynomial.polyval(t, integrals, tensor=False) - wanted
            low, high = np.where(excess < 0, t, low), np.where(excess > 0, t, high)
            with np.errstate(divide="ignore", invalid="ignore"):
                newton = t - excess / polynomial.polyval(t, densities, tensor=False)
            previous = t
            t = np.where((low <= newton) & (newton <= high), newton, (low + high) / 2)
            if np.abs(t - previous).max(initial=0) < STEP_TOLERANCE:
                break
        return self._breaks[panel] + t * self._widths[panel]
