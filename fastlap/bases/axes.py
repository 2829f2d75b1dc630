"""Maps from the units of x to u in [0, 1], where bases live. A log density is relative to the uniform law of u."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastlap._core.simd import simd
from fastlap._util.types import Array, Chunks, Curve, Mask, SimpleMap
from fastlap.bases.warps import Asinh, Linear, Warp

# arctanh is taken this far inside (-1, 1), about the spacing of floats there, so that every u below 1 has a finite t.
TANH_INSET = 2e-16
# The reciprocal of a scale below this could overflow.
LEAST_INVERTIBLE_SCALE = 1e-300


class Space(ABC):
    """A map from x to the unit interval, or from rows of x to the unit cube.

    Attributes
    ----------
    axes
        The map onto each axis of the cube.
    dimensions
        The number of columns of x.
    periodic
        Whether x is one column that has a period.
    simple
        The whole map as a formula that compiled code can apply, if it is that simple.
    """

    axes: list["Axis"]
    dimensions = 1
    periodic = False
    simple: SimpleMap | None = None

    @property
    @abstractmethod
    def bounds(self) -> Any:
        """The pair (low, high), or such a pair for each column."""

    @abstractmethod
    def outside(self, x: Array) -> Mask:
        """Whether each entry of x lies outside the support of its column."""

    @abstractmethod
    def to_unit(self, x: Array) -> Array:
        """The u of each x, which must be within the bounds."""

    @abstractmethod
    def from_unit(self, u: Array) -> Array:
        """The x of each u."""

    @abstractmethod
    def log_slope(self, x: Array) -> Array | float:
        """log |du/dx| at each x, or one number if it is the same for all."""

    @abstractmethod
    def repeated(self, periods: list[float | None]) -> "Space":
        """The same map with each column taken modulo its period, unless that is None."""

    @abstractmethod
    def lattice(self, count: int) -> Array:
        """This many u, spread evenly."""

    @abstractmethod
    def in_words(self) -> str:
        """Where its points lie, for a printout."""

    def log_jacobian(self, x: Array, weights: Array | None) -> float:
        """The weighted sum of `log_slope` over a sample."""
        log_slopes = self.log_slope(x)
        if isinstance(log_slopes, np.ndarray):
            return float(log_slopes.sum() if weights is None else weights @ log_slopes)
        return log_slopes * (len(x) if weights is None else float(weights.sum()))

    def units(self, chunks: Chunks) -> Chunks:
        """Chunks of x, as chunks of u."""
        return ((self.to_unit(x), weights) for x, weights in chunks)

    def between(self, low: float, high: float) -> "Space":
        """A map that equals this one for x in this range, and is quicker if possible."""
        return self


class Axis(Space):
    """The linear map from [low, high]."""

    def __init__(self, low: float, high: float) -> None:
        self.low, self.high = low, high
        self.axes = [self]

    @property
    def bounds(self) -> tuple[float, float]:
        return self.low, self.high

    def outside(self, x: Array) -> Mask:
        return (x < self.low) | (x > self.high) | np.isinf(x)

    def to_unit(self, x: Array) -> Array:
        return (x - self.low) / (self.high - self.low)

    def from_unit(self, u: Array) -> Array:
        return np.where(u < 1, np.minimum(self.low + u * (self.high - self.low), self.high), self.high)

    def log_slope(self, x: Array) -> Array | float:
        return -math.log(self.high - self.low)

    def repeated(self, periods: list[float | None]) -> "Axis":
        (period,) = periods
        if period and not math.isclose(self.high - self.low, period):
            raise ValueError(f"The bounds of the basis, {self.bounds}, must span exactly one period={period:g}.")
        return PeriodicAxis(self.low, self.high) if period and not self.periodic else self

    def lattice(self, count: int) -> Array:
        return (np.arange(count) + 0.5) / count

    def _within_bounds(self, u: Array, x: Array) -> Array:
        """The x that were found for these u, with rounding undone: none is past a bound, and 0 and 1 are on them."""
        return np.where(u <= 0, self.low, np.where(u >= 1, self.high, np.minimum(np.maximum(x, self.low), self.high)))

    def in_words(self) -> str:
        if math.isinf(self.low):
            return "on the whole line" if math.isinf(self.high) else f"up to {self.high:.12g}"
        return f"from {self.low:.12g} " + ("upwards" if math.isinf(self.high) else f"to {self.high:.12g}")

    def __repr__(self) -> str:
        return f"({self.low:.12g}, {self.high:.12g})"


class PeriodicAxis(Axis):
    """The linear map from one period, [low, high], repeated along the whole line."""

    periodic = True

    def outside(self, x: Array) -> Mask:
        return np.isinf(x)

    def to_unit(self, x: Array) -> Array:
        return super().to_unit(x) % 1

    def in_words(self) -> str:
        return f"over one period {super().in_words()}"

    def __repr__(self) -> str:
        return f"{super().__repr__()} repeated"


class FocusedAxis(PeriodicAxis):
    """A smooth map of one period that magnifies the arc around `centre` by 1 / `scale`.

    It is a Moebius map of the circle: the tangent of half the angle from the centre is divided by `scale`.
    """

    def __init__(self, low: float, high: float, centre: float, scale: float) -> None:
        super().__init__(low, high)
        self.centre, self.scale = centre, scale
        self._half_angle_per_unit = math.pi / (high - low)
        self._start = _scale_tangent(self._half_angles(np.array([low])), 1 / scale)[0]

    def to_unit(self, x: Array) -> Array:
        return (_scale_tangent(self._half_angles(x), 1 / self.scale) - self._start) / math.pi % 1

    def from_unit(self, u: Array) -> Array:
        half_angles = _scale_tangent(self._start + math.pi * u, self.scale)
        return self._within_bounds(u, self.centre + half_angles / self._half_angle_per_unit)

    def log_slope(self, x: Array) -> Array | float:
        half = self._half_angles(x)
        return super().log_slope(x) - np.log(self.scale * np.cos(half) ** 2 + np.sin(half) ** 2 / self.scale)

    def _half_angles(self, x: Array) -> Array:
        return self._half_angle_per_unit * (x - self.centre)

    def __repr__(self) -> str:
        return f"{super().__repr__()}, magnified {1 / self.scale:.3g} times at {self.centre:.6g}"


def _scale_tangent(angles: Array, factor: float) -> Array:
    """arctan(factor tan(angle)), continued across multiples of pi so that it keeps rising."""
    whole = math.pi * np.round(angles / math.pi)
    return whole + np.arctan2(factor * np.sin(angles - whole), np.cos(angles - whole))


class TailedAxis(Axis):
    """A map that spends [0, 1] on the data and still reaches infinite or distant bounds.

    u is linear in t = warp(x) on `core`, an interval of x. Beyond each end of the core, a distance d in t is replaced
    by width tanh(d / width), with that end's entry of `widths`. A density that is bounded in u so gets tails that are
    exponential in t, and is positive everywhere within the bounds.
    """

    def __init__(
        self, bounds: tuple[float, float], warp: Warp, core: tuple[float, float], widths: tuple[float, float]
    ) -> None:
        super().__init__(*bounds)
        self.warp, self.core, self.widths = warp, core, widths
        self._core_in_t = warp(np.array(core))
        self._start, end = self._levelled(np.array(bounds))
        self._span = end - self._start

    def between(self, low: float, high: float) -> Axis:
        if self.core[0] <= low and high <= self.core[1]:
            return _CoreAxis(self.bounds, self.warp, self._start, self._span)
        return self

    def to_unit(self, x: Array) -> Array:
        return (self._levelled(x) - self._start) / self._span

    @np.errstate(over="ignore")
    def from_unit(self, u: Array) -> Array:
        t = self._start + u * self._span
        for in_tail, start, width in self._tails(t, self._core_in_t):
            tanh = np.clip((t[in_tail] - start) / width, -1 + TANH_INSET, 1 - TANH_INSET)
            t[in_tail] = start + width * np.arctanh(tanh)
        return self._within_bounds(u, self.warp.inverse(t))

    @np.errstate(over="ignore")
    def log_slope(self, x: Array) -> Array | float:
        result = self.warp.log_slope(x) - math.log(self._span)
        for in_tail, start, width in self._tails(x, self.core):
            result = np.full(x.shape, result)
            result[in_tail] -= 2 * _log_cosh((self.warp(x[in_tail]) - start) / width)
        return result

    @np.errstate(over="ignore")
    def _levelled(self, x: Array) -> Array:
        """t = warp(x), with its tails levelled off."""
        t = self.warp(x)
        for in_tail, start, width in self._tails(t, self._core_in_t):
            t[in_tail] = start + width * np.tanh((t[in_tail] - start) / width)
        return t

    def _tails(self, values: Array, core: Any) -> Iterator[tuple[Mask, float, float]]:
        """For each tail that holds some of these x or t: which they are, where it starts in t, and its width."""
        masks = [values < core[0], values > core[1]]
        for in_tail, start, width in zip(masks, self._core_in_t, self.widths, strict=True):
            if np.count_nonzero(in_tail):
                yield in_tail, start, width

    def __repr__(self) -> str:
        return f"{super().__repr__()} mapped {self.warp}"


class _CoreAxis(Axis):
    """A TailedAxis for x that are known to lie in its core. It only maps from x, for a pass over a large sample."""

    def __init__(self, bounds: tuple[float, float], warp: Warp, start: float, span: float) -> None:
        super().__init__(*bounds)
        self._warp, self._start, self._span = warp, start, span
        if isinstance(warp, Linear) and warp.scale > LEAST_INVERTIBLE_SCALE:
            curve = Curve.ASINH if isinstance(warp, Asinh) else Curve.STRAIGHT
            self.simple = SimpleMap(warp.centre, 1 / warp.scale, 1 / span, -start / span, curve)

    def to_unit(self, x: Array) -> Array:
        return (self._warp(x) - self._start) / self._span

    def log_jacobian(self, x: Array, weights: Array | None) -> float:
        if self.simple and self.simple.curve == Curve.ASINH and weights is None:
            centre, scale = self.simple.centre, self.simple.scale
            return len(x) * math.log(scale / self._span) - simd.sum_log_hypot(x, centre, scale)
        return super().log_jacobian(x, weights)

    def log_slope(self, x: Array) -> Array | float:
        return self._warp.log_slope(x) - math.log(self._span)


class JoinedAxis(Axis):
    """Axes whose bounds meet, side by side in [0, 1]. A gap between clusters then takes up almost none of it.

    Each of the `pieces` gets a part of [0, 1] that is proportional to its entry of `lengths`.
    """

    def __init__(self, pieces: list[TailedAxis], lengths: Array) -> None:
        super().__init__(pieces[0].low, pieces[-1].high)
        self.pieces, self.lengths = pieces, lengths
        self._shares = lengths / lengths.sum()
        self._starts = self._shares.cumsum() - self._shares
        self._joins = np.array([piece.high for piece in pieces[:-1]])

    def to_unit(self, x: Array) -> Array:
        return _by_piece(x, self._joins, lambda k, x: self._starts[k] + self._shares[k] * self.pieces[k].to_unit(x))

    def from_unit(self, u: Array) -> Array:
        def within_piece(k: int, u: Array) -> Array:
            return self.pieces[k].from_unit((u - self._starts[k]) / self._shares[k])

        return np.where(u < 1, _by_piece(u, self._starts[1:], within_piece), self.high)

    def log_slope(self, x: Array) -> Array | float:
        return _by_piece(x, self._joins, lambda k, x: math.log(self._shares[k]) + self.pieces[k].log_slope(x))

    def __repr__(self) -> str:
        return f"{super().__repr__()} mapped in {len(self.pieces)} pieces"


def _by_piece(values: Array, joins: Array, function: Callable[[int, Array], Array | float]) -> Array:
    """function(k, the values in piece k) for each piece between the `joins`, put back in the order of the values."""
    result, pieces = np.empty(len(values)), np.searchsorted(joins, values)
    for k in range(len(joins) + 1):
        members = np.flatnonzero(pieces == k)
        result[members] = function(k, values[members])
    return result


def _log_cosh(t: Array) -> Array:
    size = np.abs(t)
    return size + simd.log1p(simd.exp(-2 * size)) - math.log(2)
