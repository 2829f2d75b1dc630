"""Maps from the rows of several columns to the unit cube."""

import numpy as np

from fastlap._util.types import Array, Mask
from fastlap.bases.axes import Axis, Space
from fastlap.bases.warps import Linear, Warp

UNCHANGED = Linear(0, 1)


class ProductSpace(Space):
    """An axis for each column. Its `warps` and `mixing` do nothing, and are there for what MixedSpace shares."""

    mixed = False

    def __init__(self, axes: list[Axis]) -> None:
        self.axes, self.column_axes, self.dimensions = axes, axes, len(axes)
        self.warps: list[Warp] = [UNCHANGED] * len(axes)
        self.mixing: Array = np.eye(len(axes))

    @property
    def bounds(self) -> tuple[tuple[float, float], ...]:
        return tuple(axis.bounds for axis in self.column_axes)

    def outside(self, x: Array) -> Mask:
        return np.stack([axis.outside(x[..., j]) for j, axis in enumerate(self.column_axes)], axis=-1)

    def to_unit(self, x: Array) -> Array:
        return np.column_stack([axis.to_unit(y) for axis, y in zip(self.axes, self.along_axes(x), strict=True)])

    def from_unit(self, u: Array) -> Array:
        return np.column_stack([axis.from_unit(column) for axis, column in zip(self.axes, u.T, strict=True)])

    def log_slope(self, x: Array) -> Array | float:
        return sum((axis.log_slope(y) for axis, y in zip(self.axes, self.along_axes(x), strict=True)), 0.0)

    def repeated(self, periods: list[float | None]) -> "ProductSpace":
        axes = [axis.repeated([period]) for axis, period in zip(self.axes, periods, strict=True)]
        return self if self.mixed else ProductSpace(axes)

    def along_axes(self, x: Array) -> Array:
        """What each axis maps, as rows."""
        return np.ascontiguousarray(x.T)

    def __repr__(self) -> str:
        return " by ".join(map(repr, self.axes))


class MixedSpace(ProductSpace):
    """An axis for each entry of mixing @ t, where t holds each column's warp. The `column_axes` suit x itself.

    A column that is mixed has a warp that takes its bounds to infinity, so those bounds are themselves left out.
    """

    mixed = True

    def __init__(self, column_axes: list[Axis], warps: list[Warp], mixing: Array) -> None:
        super().__init__(column_axes)
        self.axes, self.warps, self.mixing = list(column_axes), warps, mixing

    def outside(self, x: Array) -> Mask:
        lows, highs = np.transpose(self.bounds)
        return super().outside(x) | ((x == lows) | (x == highs)) & [warp is not UNCHANGED for warp in self.warps]

    @np.errstate(over="ignore")
    def from_unit(self, u: Array) -> Array:
        t = np.linalg.inv(self.mixing) @ super().from_unit(u).T
        return np.column_stack([warp.inverse(row) for warp, row in zip(self.warps, t, strict=True)])

    def log_slope(self, x: Array) -> Array | float:
        warped = (warp.log_slope(column) for warp, column in zip(self.warps, np.ascontiguousarray(x.T), strict=True))
        return sum(warped, super().log_slope(x) + float(np.linalg.slogdet(self.mixing)[1]))

    @np.errstate(over="ignore")
    def along_axes(self, x: Array) -> Array:
        t = np.array([warp(column) for warp, column in zip(self.warps, x.T, strict=True)])
        return self.mixing @ np.clip(t, -1e290, 1e290)
