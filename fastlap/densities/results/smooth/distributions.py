"""One density of the log-density model, in the units of x."""

import math
from collections.abc import Callable

import numpy as np

from fastlap._core.density.panel_cdf import PolynomialCdf
from fastlap._core.simd import simd
from fastlap._util import checks
from fastlap._util.lazy import cached_property
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array, Mask
from fastlap.bases import Basis
from fastlap.bases.axes import Axis, Space
from fastlap.bases.rules import LineRule, Rule
from fastlap.bases.spaces import ProductSpace
from fastlap.densities.results.contract import Distribution, one_column_only
from fastlap.densities.results.smooth.cdf import panel_cdf
from fastlap.densities.results.smooth.rejection import rejection_sample

# Arguments at a time. Their intermediate values stay in the cache, and Ctrl-C is heard between blocks.
BLOCK_POINTS = 2**13


class SmoothDistribution(Distribution):
    """The density of u is exp(basis(u) @ v - log_partition), and `space` maps x to u."""

    def __init__(self, basis: Basis, v: Array, log_partition: float) -> None:
        self.basis = basis
        self.space = basis.axis
        self.v = v
        self.log_partition = log_partition

    def logpdf(self, x: Array) -> Array:
        return log_densities_of_x(self.space, x, lambda u: self.basis.series(u, self.v) - self.log_partition)

    def pmf(self, x: Array) -> Array:
        points, shape = checks.points("x", x, self.space.dimensions)
        return np.where(_by_point(np.isnan(points)), np.nan, 0.0).reshape(shape)


class ColumnDistribution(SmoothDistribution):
    """A density of one column, which the `rule` resolves."""

    def __init__(self, basis: Basis, rule: LineRule, v: Array, log_partition: float) -> None:
        super().__init__(basis, v, log_partition)
        self._rule = rule

    def cdf(self, x: Array) -> Array:
        return _monotone(self.space.bounds, (0, 1), x, lambda x: self.in_u.cdf(self.space.to_unit(x)))

    def ppf(self, q: Array) -> Array:
        return _monotone((0, 1), self.space.bounds, q, lambda q: self.space.from_unit(self.in_u.ppf(q)))

    @cached_property
    @serial_blas
    def in_u(self) -> PolynomialCdf:
        """The distribution function of u."""
        return panel_cdf(self.basis, self.v, self._rule)


class JointDistribution(SmoothDistribution):
    """A density of several columns, which the `rule` resolves. `space` is that of the basis."""

    space: ProductSpace

    def __init__(self, basis: Basis, rule: Rule, v: Array, log_partition: float) -> None:
        super().__init__(basis, v, log_partition)
        self.rule = rule

    def cdf(self, x: Array) -> Array:
        raise one_column_only("cdf", self.space.dimensions)

    def ppf(self, q: Array) -> Array:
        raise one_column_only("ppf", self.space.dimensions)

    def rvs(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        u = rejection_sample(self.basis, self.v, math.prod(shape), rng)
        return self.space.from_unit(u).reshape(*shape, self.space.dimensions)


def log_densities_of_x(space: Space, x: Array, of_u: Callable[[Array], Array], leading: tuple[int, ...] = ()) -> Array:
    """Log densities at the values or rows of x, from a function that gives those of u with these `leading` axes."""
    points, shape = checks.points("x", x, space.dimensions)
    result = np.empty((*leading, len(points)))
    for start in range(0, len(points), BLOCK_POINTS):
        block, out = points[start : start + BLOCK_POINTS], result[..., start : start + BLOCK_POINTS]
        if axis := _axis_that_holds(space, block):
            out[:] = of_u(axis.to_unit(block)) + axis.log_slope(block)
            continue
        missing, outside = _by_point(np.isnan(block)), _by_point(space.outside(block))
        out[:] = np.where(missing, np.nan, -np.inf)
        inside = ~(missing | outside)
        out[..., inside] = of_u(space.to_unit(block[inside])) + space.log_slope(block[inside])
    return result.reshape(leading + shape)


def _axis_that_holds(space: Space, x: Array) -> Space | None:
    """The quickest form of a map of one column, if every x is strictly within its bounds."""
    if not isinstance(space, Axis):
        return None
    low, high = simd.extremes(x)
    return space.between(low, high) if space.low < low and high < space.high else None


def _by_point(entries: Mask) -> Mask:
    """Whether each value is marked, or any entry of each row."""
    return entries if entries.ndim == 1 else np.asarray(entries.any(axis=1))


def _monotone(
    domain: tuple[float, float], image: tuple[float, float], x: Array, function: Callable[[Array], Array]
) -> Array:
    """`function` of the x strictly within its domain, the ends of its image at and past the ends, and NaN for NaN."""
    flat = x.ravel()
    result = np.empty(len(flat))
    for start in range(0, len(flat), BLOCK_POINTS):
        block, out = flat[start : start + BLOCK_POINTS], result[start : start + BLOCK_POINTS]
        low, high = simd.extremes(block)
        if domain[0] < low and high < domain[1]:
            out[:] = function(block)
            continue
        out[:] = np.select([block <= domain[0], block >= domain[1]], image, np.nan)
        inside = (domain[0] < block) & (block < domain[1])
        out[inside] = function(block[inside])
    return result.reshape(x.shape)
