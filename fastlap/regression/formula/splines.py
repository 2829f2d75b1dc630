"""The spline bases of formulas: bs() and ns() as in R's splines package, and cr() and cc() as in mgcv and patsy."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fastlap._core.regression.cubic import cubic_splines
from fastlap._util.checks import MAX_DIM
from fastlap._util.lazy import cached_property
from fastlap._util.record import Fields, Record
from fastlap._util.types import Array
from fastlap.regression.formula.transforms import Transform, basis, finite_numbers, whole_number
from fastlap.regression.formula.values import Value

# What becomes of an x beyond the first or last knot: an error, the curve continued, the value at that knot, NaN or 0.
EXTRAPOLATIONS = ("raise", "extend", "clip", "na", "zero")
# Each row costs the square of the degree, so a saved file must not set it freely. Splines in use have 5 or less.
MAX_DEGREE = 100


@dataclass
class Spline(Transform):
    """A basis of piecewise polynomials. The `knots` ascend, and the first and the last are the ends of its range."""

    knots: Array
    extrapolation: str

    @abstractmethod
    def columns(self, x: Array) -> Array:
        """The basis, of shape (rows, width), continued beyond its range."""

    @property
    def _first_label(self) -> int:
        return 1

    def apply(self, x: Any) -> Value:
        x = finite_numbers(x)
        low, high = self.knots[0], self.knots[-1]
        if self.extrapolation == "extend":
            return basis(self.columns(x), self._first_label)
        outside = (x < low) | (x > high)
        if self.extrapolation == "raise" and outside.any():
            raise ValueError(
                f"{x[outside][0]:g} lies outside the spline's range, {low:g} to {high:g}. Give it wider lower_bound= "
                "and upper_bound=, or extrapolation='extend', with which cr() continues linearly"
            )
        matrix = self.columns(np.clip(x, low, high))
        if self.extrapolation == "zero":
            matrix[outside] = 0
        elif self.extrapolation == "na":
            matrix[outside] = np.nan
        return basis(matrix, self._first_label)


@dataclass
class BSplines(Spline):
    """The B-splines of this `degree`, with each end knot taken degree + 1 times. The first may be left out."""

    kind = "b_splines"
    degree: int
    includes_first: bool

    @property
    def width(self) -> int:
        return len(self.knots) + self.degree - 1 - self._first_label

    @property
    def _first_label(self) -> int:
        return 0 if self.includes_first else 1

    def columns(self, x: Array) -> Array:
        from scipy.interpolate import BSpline  # only now, since it takes as long to import as pandas does

        knots = np.concatenate([[self.knots[0]] * self.degree, self.knots, [self.knots[-1]] * self.degree])
        splines = BSpline.design_matrix(x, knots, self.degree, extrapolate=True)
        return splines.toarray()[:, self._first_label :]

    def to_record(self) -> Fields:
        return {
            "knots": self.knots,
            "degree": self.degree,
            "includes_first": self.includes_first,
            "extrapolation": self.extrapolation,
        }

    @classmethod
    def from_record(cls, record: Record) -> Self:
        knots = _read_knots(record)
        gaps = np.diff(knots)
        record.require(gaps.min() >= 0 and min(gaps[0], gaps[-1]) > 0, "knots", "must ascend, strictly at the ends")
        extrapolation = record.choice("extrapolation", EXTRAPOLATIONS)
        return cls(knots, extrapolation, record.integer("degree", 0, MAX_DEGREE), record.flag("includes_first"))


@dataclass
class CubicSplines(Spline):
    """Cubic splines with these `heights` at the knots: a row for each knot, and a column for each spline.

    Natural ones continue as straight lines. `periodic` ones repeat, and have the same heights at the two end knots.
    """

    kind = "cubic_splines"
    heights: Array
    periodic: bool

    @property
    def width(self) -> int:
        return self.heights.shape[1]

    @cached_property
    def _bends(self) -> Array:
        """The second derivatives at the knots, if those spanned a range of one."""
        changes, gram = curvature_matrices(np.diff(self.knots) / np.ptp(self.knots), self.periodic)
        bends = np.linalg.solve(gram, changes @ self.heights[: changes.shape[1]])
        return np.vstack([bends, bends[:1]]) if self.periodic else np.pad(bends, [(1, 1), (0, 0)])

    def columns(self, x: Array) -> Array:
        low, span = self.knots[0], np.ptp(self.knots)
        places = (x - low) % span / span if self.periodic else (x - low) / span
        return cubic_splines((self.knots - low) / span, self.heights, self._bends, places).T

    def to_record(self) -> Fields:
        return {
            "knots": self.knots,
            "heights": self.heights,
            "periodic": self.periodic,
            "extrapolation": self.extrapolation,
        }

    @classmethod
    def from_record(cls, record: Record) -> Self:
        knots = _read_knots(record)
        record.require(np.all(np.diff(knots) > 0), "knots", "must ascend strictly")
        heights = record.array("heights", (len(knots), None))
        record.require(heights.size > 0, "heights", "must have a column")
        periodic = record.flag("periodic")
        if periodic:
            record.require(np.array_equal(heights[0], heights[-1]), "heights", "must be equal at the two end knots")
        return cls(knots, record.choice("extrapolation", EXTRAPOLATIONS), heights, periodic)


def curvature_matrices(gaps: Array, periodic: bool) -> tuple[Array, Array]:
    """D and M, for which D heights = M bends at the knots that are free to bend (Wood, 2017, section 5.3).

    D gives the changes of slope between the chords, and M is the Gram matrix of the hat functions.
    """
    count = len(gaps) + (not periodic)
    left, right = np.arange(len(gaps)), np.arange(1, len(gaps) + 1) % count
    changes, gram = np.zeros((2, count, count))
    for near, far in (left, right), (right, left):
        changes[near, far] += 1 / gaps
        changes[near, near] -= 1 / gaps
        gram[near, far] += gaps / 6
        gram[near, near] += gaps / 3
    return (changes, gram) if periodic else (changes[1:-1], gram[1:-1, 1:-1])


def _read_knots(record: Record) -> Array:
    knots = record.array("knots", (None,))
    record.require(2 <= len(knots) <= MAX_DIM + 2, "knots", f"must have from 2 to {MAX_DIM + 2} entries")
    return knots


def fit_b_splines(
    x: Any,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    extrapolation: str = "extend",
) -> BSplines:
    """With `df`, the inner knots are quantiles of x. With neither that nor `knots`, there are none."""
    x = finite_numbers(x)
    _check_options(df, knots, extrapolation)
    degree = whole_number("degree", degree, 0, MAX_DEGREE)
    low, high = _range(x, lower_bound, upper_bound)
    least_df = degree + 1 if include_intercept else degree
    if df is None:
        inner: Array = np.sort(np.asarray([] if knots is None else knots, np.float64).ravel())
    else:
        inner_count = whole_number("df", df, max(least_df, 1)) - least_df
        inner = quantiles(x if extrapolation in ("raise", "extend") else x[(low <= x) & (x <= high)], inner_count)
    if not np.all((low < inner) & (inner < high)):  # some columns would vanish, and the rows at that end with them
        raise ValueError(
            f"its knots, {', '.join(f'{knot:g}' for knot in inner)}, must lie strictly between {low:g} and {high:g}. "
            "Give such knots=, or use cr(), which spreads them over the distinct values"
        )
    if least_df + len(inner) == 0:
        raise ValueError("with degree 0 and no inner knot it is a constant. Give df= or knots=")
    return BSplines(np.concatenate([[low], inner, [high]]), extrapolation, degree, bool(include_intercept))


def fit_natural_b_splines(
    x: Any,
    df: int | None = None,
    knots: Any = None,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> CubicSplines:
    """R's ns(): the combinations of cubic B-splines that have no curvature at either end, as its QR chooses them."""
    from scipy.interpolate import BSpline

    x = finite_numbers(x)
    _check_options(df, knots, "extend")
    low, high = _range(x, lower_bound, upper_bound)
    least_df = 2 if include_intercept else 1
    if df is None:
        inner: Array = np.sort(np.asarray([] if knots is None else knots, np.float64).ravel())
    else:
        inner = quantiles(x[(low <= x) & (x <= high)], whole_number("df", df, least_df) - least_df)
    all_knots = np.concatenate([[low], inner, [high]])
    if not np.all(np.diff(all_knots) > 0):
        raise ValueError(
            f"its knots, {', '.join(f'{knot:g}' for knot in inner)}, must be distinct and lie strictly between {low:g} "
            f"and {high:g}. Give such knots=, or use cr(), which spreads them over the distinct values"
        )
    chosen = np.eye(len(inner) + 4)[:, 0 if include_intercept else 1 :]
    splines = BSpline(np.concatenate([[low] * 3, all_knots, [high] * 3]), chosen, 3)
    heights = splines(all_knots) @ _null_space(splines([low, high], 2), chosen.shape[1])
    return CubicSplines(all_knots, "extend", heights, periodic=False)


def fit_natural_splines(
    x: Any,
    df: int | None = None,
    knots: Any = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    constraints: Any = None,
    extrapolation: str = "extend",
) -> CubicSplines:
    if df == (2 if constraints is None else 1):
        raise ValueError("with no inner knot it is a straight line. Write the column itself, or raise df")
    return _fit_cubic_splines(x, df, knots, lower_bound, upper_bound, constraints, extrapolation, periodic=False)


def fit_periodic_splines(
    x: Any,
    df: int | None = None,
    knots: Any = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    constraints: Any = None,
    extrapolation: str = "extend",
) -> CubicSplines:
    return _fit_cubic_splines(x, df, knots, lower_bound, upper_bound, constraints, extrapolation, periodic=True)


def _fit_cubic_splines(
    x: Any,
    df: int | None,
    knots: Any,
    lower_bound: float | None,
    upper_bound: float | None,
    constraints: Any,
    extrapolation: str,
    periodic: bool,
) -> CubicSplines:
    """Each spline is 1 at one knot and 0 at the others, unless `constraints` leave only some combinations of those.

    The constraints are "center", for splines with mean zero over x, or a matrix A such that A @ coefficients is zero.
    With `df`, the inner knots are quantiles of the distinct values of x.
    """
    x = finite_numbers(x)
    _check_options(df, knots, extrapolation)
    if isinstance(constraints, str) and constraints != "center":
        raise ValueError(f"constraints must be 'center' or a matrix, not {constraints!r}")
    low, high = _range(x, lower_bound, upper_bound)
    if df is not None:
        constraint_count = 0 if constraints is None else len(np.atleast_2d(constraints))
        # There is a free height at each inner knot, and at both ends or, for a periodic spline, at the two as one.
        free_ends = 1 if periodic else 2
        inner_count = whole_number("df", df, max(free_ends - constraint_count, 1)) + constraint_count - free_ends
        inner = quantiles(np.unique(x[(low <= x) & (x <= high)]), inner_count)
    elif knots is not None:
        inner = np.unique(np.asarray(knots, np.float64))
    else:
        raise ValueError("it needs df= or knots=")
    all_knots = np.concatenate([[low], inner, [high]])
    if not np.all(np.diff(all_knots) > 0):
        raise ValueError(f"its knots must be distinct, and lie strictly between {low:g} and {high:g}")

    heights = np.eye(len(all_knots))
    if periodic:
        heights[-1, 0] = 1
        heights = heights[:, :-1]
    if isinstance(constraints, str):
        free = CubicSplines(all_knots, "clip" if extrapolation == "clip" else "extend", heights, periodic)
        constraints = free.apply(x).data.mean(axis=0)
    if constraints is not None:
        heights = heights @ _null_space(np.atleast_2d(np.asarray(constraints, np.float64)), heights.shape[1])
    return CubicSplines(all_knots, extrapolation, heights, periodic)


def _null_space(constraints: Array, splines: int) -> Array:
    """An orthonormal basis of the coefficients that meet the constraints, by QR as in mgcv."""
    if constraints.shape[1:] != (splines,) or len(constraints) >= splines:
        raise ValueError(f"constraints must have {splines} columns and fewer rows, not the shape {constraints.shape}")
    rotation, _ = np.linalg.qr(constraints.T, mode="complete")
    return rotation[:, len(constraints) :]


def _check_options(df: int | None, knots: Any, extrapolation: str) -> None:
    if df is not None and knots is not None:
        raise ValueError("it takes df= or knots=, but not both")
    if extrapolation not in EXTRAPOLATIONS:
        raise ValueError(f"extrapolation must be one of {', '.join(map(repr, EXTRAPOLATIONS))}, not {extrapolation!r}")


def _range(x: Array, lower_bound: float | None, upper_bound: float | None) -> tuple[float, float]:
    low = float(x.min() if lower_bound is None else lower_bound)
    high = float(x.max() if upper_bound is None else upper_bound)
    if not -np.inf < low < high < np.inf:
        raise ValueError(f"the spline's range, {low:g} to {high:g}, must be finite and wider than one point")
    return low, high


def quantiles(x: Array, count: int) -> Array:
    """This many points that cut x into equal shares."""
    if not count:
        return np.empty(0)
    if not len(x):
        raise ValueError("no value lies between lower_bound and upper_bound, so there is nothing to place knots by")
    # np.quantile gives the same to rounding, but its overhead is a noticeable part of a small fit.
    ranks = np.arange(1, count + 1) * (len(x) - 1) / (count + 1)
    return np.interp(ranks, np.arange(len(x)), np.sort(x))
