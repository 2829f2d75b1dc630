"""The distribution function of one log density in u, and its inverse."""

import functools
import math

import numpy as np

from fastlap._core.density.design import BLOCK
from fastlap._core.density.panel_cdf import PolynomialCdf
from fastlap._core.simd import simd
from fastlap._util.tally import sums_before
from fastlap._util.types import Array
from fastlap.bases import Basis
from fastlap.bases.rules import CHECK_FACTOR, LineRule, PanelRule, gauss

# An interpolant has half the order of the Gauss rule on its nodes, so it gets more panels than the fit needed: those
# of the checking rule, and at least this many.
MIN_PANELS = 512


def panel_cdf(basis: Basis, v: Array, coarse: LineRule) -> PolynomialCdf:
    """On each of many panels, the density is taken as the polynomial through its values at Gauss's nodes."""
    rule = _finer_panels(coarse)
    heights = basis.series(rule.points, v)
    values = simd.exp(heights - heights.max()).reshape(-1, BLOCK) * np.diff(rule.breaks)[:, None]
    nodes, weights = gauss(BLOCK)
    at_breaks = sums_before(values @ weights)
    powers = np.linalg.solve(np.vander(nodes, increasing=True), values.T / at_breaks[-1])
    return PolynomialCdf(rule.breaks, at_breaks / at_breaks[-1], np.divide(powers.T, 1 + np.arange(BLOCK), order="C"))


@functools.lru_cache(maxsize=1)  # all the draws of a fit have one rule
def _finer_panels(rule: LineRule) -> PanelRule:
    return PanelRule(rule.breaks).split(max(CHECK_FACTOR, math.ceil(MIN_PANELS / (len(rule.breaks) - 1))))
