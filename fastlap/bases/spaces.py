"""Maps from the rows of several columns to the unit cube."""

import numpy as np

from fastlap._util.types import Array, Mask
from fastlap.bases.axes import Axis, Space
from fastlap.bases.warps import Linear, Warp

# Warped values are clipped to this size before they are mixed, so that their sums cannot overflow, or be inf - inf.
LARGEST_WARPED = 1e290


class _Identity(Linear):
    """The warp of a column that is not mixed with any other."""

    def __reduce__(self) -> str:
        """There is only one, since it is recognised by identity. So a pickle or a copy refers to it by name."""
        return "UNCHANGED"


UNCHANGED: Warp = _Identity(0, 1)


class ProductSpace(Space):
    """One axis for each column.

    In general, u_j is axes[j] applied to entry j of mixing @ t, where t_k is warps[k] applied to column k. Here the
    warps and the mixing do nothing.

    Attributes
    ----------
    column_axes
        A map for each column of x on its own. It gives the column's bounds, and suits its marginal density.
    warps, mixing
        As above.
    mixed
        Whether they do anything.
    """

    mixed = False

    def __init__(self, axes: list[Axis]) -> None:
        self.axes = self.column_axes = axes
        self.dimensions = len(axes)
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

    def lattice(self, count: int) -> Array:
        """Equal steps along the first axis, and steps of powers of the generalised golden ratio along the others.

        For d columns that ratio is the positive root of r^d = r + 1, which makes the points fill the cube evenly.
        """
        first = (np.arange(count) + 0.5) / count
        ratio = max(np.roots([1, *np.zeros(self.dimensions - 2), -1, -1]).real)
        steps = ratio ** -np.arange(1.0, self.dimensions)
        return np.column_stack([first, np.outer(first * count, steps) % 1])

    def along_axes(self, x: Array) -> Array:
        """The values that the axes map, mixing @ t, with a row for each axis and a column for each row of x."""
        return np.ascontiguousarray(x.T)

    def in_words(self) -> str:
        texts = [axis.in_words() for axis in self.axes]
        return f"each column {texts[0]}" if len(set(texts)) == 1 else f"the columns {' and '.join(texts)}"

    def __repr__(self) -> str:
        return " by ".join(map(repr, self.axes))


class MixedSpace(ProductSpace):
    """A space whose axes lie along combinations of the warped columns, such as their principal axes.

    Its `axes` start as the `column_axes`, and the caller replaces those of the combinations. A column that is mixed has
    a warp that takes its bounds to infinity, so those bounds are themselves outside the support.
    """

    mixed = True

    def __init__(self, column_axes: list[Axis], warps: list[Warp], mixing: Array) -> None:
        super().__init__(column_axes)
        self.axes = list(column_axes)
        self.warps, self.mixing = warps, mixing

    def outside(self, x: Array) -> Mask:
        lows, highs = np.transpose(self.bounds)
        is_mixed = np.array([warp is not UNCHANGED for warp in self.warps])
        return super().outside(x) | (is_mixed & ((x == lows) | (x == highs)))

    @np.errstate(over="ignore")
    def from_unit(self, u: Array) -> Array:
        t = np.linalg.inv(self.mixing) @ super().from_unit(u).T
        return np.column_stack([warp.inverse(row) for warp, row in zip(self.warps, t, strict=True)])

    def log_slope(self, x: Array) -> Array | float:
        result = super().log_slope(x) + float(np.linalg.slogdet(self.mixing)[1])
        for warp, column in zip(self.warps, np.ascontiguousarray(x.T), strict=True):
            result = result + warp.log_slope(column)
        return result

    @np.errstate(over="ignore")
    def along_axes(self, x: Array) -> Array:
        t = np.array([warp(column) for warp, column in zip(self.warps, x.T, strict=True)])
        return self.mixing @ np.clip(t, -LARGEST_WARPED, LARGEST_WARPED)
