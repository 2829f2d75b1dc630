"""A log-density model at one coefficient vector, in u: its distribution function and inverse."""

import math

import numpy as np
from numpy.polynomial import polynomial

from fastlap._core.density.design import BLOCK
from fastlap._core.simd import simd
from fastlap._util.types import Array
from fastlap.bases import Basis
from fastlap.bases.rules import CHECK_FACTOR, PanelRule

MIN_PANELS = 512


class Distribution:
    """On each of many panels, the density is its interpolating polynomial in t, which runs from 0 to 1."""

    def __init__(self, basis: Basis, v: Array, breaks: Array) -> None:
        rule = PanelRule(breaks).split(max(CHECK_FACTOR, math.ceil(MIN_PANELS / (len(breaks) - 1))))
        self._breaks, self._widths = rule.breaks, np.diff(rule.breaks)
        heights = basis.series(rule.points, v)
        values = simd.exp(heights - heights.max()).reshape(-1, BLOCK) * self._widths[:, None]
        nodes = PanelRule(np.array([0.0, 1.0]))
        masses = values @ nodes.weights
        self._slopes = np.linalg.solve(np.vander(nodes.points, increasing=True), values.T / masses.sum())
        self._integrals = polynomial.polyint(self._slopes)
        self._cumulative = np.append(0, masses.cumsum())
        self._cumulative /= self._cumulative[-1]

    def cdf(self, u: Array) -> Array:
        panel = np.clip(np.searchsorted(self._breaks, u, side="right") - 1, 0, len(self._widths) - 1)
        t = (u - self._breaks[panel]) / self._widths[panel]
        below, above = self._cumulative[panel], self._cumulative[panel + 1]
        return np.clip(below + polynomial.polyval(t, self._integrals[:, panel], tensor=False), below, above)

    def ppf(self, q: Array) -> Array:
        """For q strictly between 0 and 1: Newton's method in each panel, with bisection wherever it strays."""
        panel = np.searchsorted(self._cumulative, q) - 1
        wanted = q - self._cumulative[panel]
        slopes, integrals = self._slopes[:, panel], self._integrals[:, panel]
        t = wanted / np.diff(self._cumulative)[panel]
        low, high = np.zeros_like(t), np.ones_like(t)
        for _ in range(50):
            excess = polynomial.polyval(t, integrals, tensor=False) - wanted
            low, high = np.where(excess < 0, t, low), np.where(excess > 0, t, high)
            with np.errstate(divide="ignore", invalid="ignore"):
                newton = t - excess / polynomial.polyval(t, slopes, tensor=False)
            previous, t = t, np.where((low <= newton) & (newton <= high), newton, (low + high) / 2)
            if np.abs(t - previous).max(initial=0) < 1e-10:
                break
        return self._breaks[panel] + t * self._widths[panel]
