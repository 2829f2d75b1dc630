"""The functions of one column that learn something at the fit, and apply the same to new rows.

Each class holds what was learnt, in the terms in which it is saved. splines.py has the splines.
"""

import hashlib
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from fastlap._util.checks import MAX_DIM
from fastlap._util.record import Fields, Record
from fastlap._util.types import Array
from fastlap.regression.formula.dtypes import is_numeric
from fastlap.regression.formula.values import LevelOptions, Value, computed, nan_rows


class Transform(ABC):
    """A fitted transform. `kind` is its name in a saved file."""

    kind: ClassVar[str]

    @abstractmethod
    def apply(self, x: Any) -> Value:
        """The transform of values that have none missing."""

    @property
    def width(self) -> int:
        """The number of columns that it makes from one."""
        return 1

    @abstractmethod
    def to_record(self) -> Fields: ...

    @classmethod
    @abstractmethod
    def from_record(cls, record: Record) -> Self: ...


def finite_numbers(x: Any, may_be_matrix: bool = False) -> Array:
    """A transform's argument as doubles."""
    if not is_numeric(x) or np.ndim(x) not in ((1, 2) if may_be_matrix else (1,)):
        raise TypeError("the transform needs one column of numbers")
    numbers = np.asarray(x, np.float64)
    if not np.isfinite(numbers).all():
        raise ValueError("the argument of the transform has infinite values")
    return numbers


def whole_number(name: str, value: Any, least: int = 1, most: int = MAX_DIM) -> int:
    """An option that sets a number of columns or levels."""
    if np.ndim(value) or value not in range(least, most + 1):
        raise ValueError(f"{name} must be a whole number from {least} to {most}")
    return int(value)


def basis(matrix: Array, first_label: int) -> Value:
    """The value of a basis whose columns are numbered from `first_label`."""
    labels = range(first_label, first_label + matrix.shape[1])
    return Value(matrix, nan_rows(matrix, len(matrix)), labels=labels)


@dataclass
class Categories(Transform):
    """The values as they are, marked to be coded as levels. The options matter only at the fit, and are not saved."""

    kind = "categories"
    options: LevelOptions = field(default_factory=LevelOptions)

    def apply(self, x: Any) -> Value:
        return Value(x, level_options=self.options)

    def to_record(self) -> Fields:
        return {}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        return cls()


def fit_categories(x: Any, contrasts: Any = None, levels: Any = None, spans_intercept: bool = True) -> Categories:
    return Categories(LevelOptions(contrasts, None if levels is None else list(levels), spans_intercept))


def fit_factor(x: Any, levels: Any = None, *, ordered: bool = False) -> Categories:
    """As R's factor(). Being `ordered` changes nothing, since ordered levels get treatment contrasts too."""
    return fit_categories(x, levels=levels)


def fit_reference(x: Any, ref: Any) -> Categories:
    """As R's relevel(), in which the text "6" names the level 6."""
    if not isinstance(ref, str):
        raise ValueError(f"R reads ref={ref!r} as a position. Name the level in quotes, as in ref='{ref}'")
    return Categories(LevelOptions(reference=ref))


@dataclass
class Hash(Transform):
    """The MD5 digest of each value's text, as an integer modulo `buckets`, to be coded as levels."""

    kind = "hash"
    buckets: int
    options: LevelOptions = field(default_factory=LevelOptions)

    def apply(self, x: Any) -> Value:
        if np.ndim(x) != 1:
            raise TypeError("hashed() needs one column")
        if isinstance(x, pd.Series) and isinstance(x.dtype, pd.CategoricalDtype):
            x = x.astype(x.dtype.categories.dtype)
        if isinstance(x, pd.Series) and isinstance(x.dtype, pd.DatetimeTZDtype):
            x = x.dt.tz_convert(None)  # to UTC, so that an instant has one text in every zone
        codes, texts = pd.factorize(np.asarray(x).astype(np.str_))
        digests = (hashlib.md5(text.encode(), usedforsecurity=False).hexdigest() for text in texts)
        buckets = np.array([int(digest, 16) % self.buckets for digest in digests])
        return Value(buckets[codes], level_options=self.options)

    def to_record(self) -> Fields:
        return {"buckets": self.buckets}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        return cls(record.integer("buckets", 1, MAX_DIM))


def fit_hash(x: Any, levels: int, contrasts: Any = None) -> Hash:
    return Hash(whole_number("levels", levels), LevelOptions(contrasts))


@dataclass
class Scaling(Transform):
    """(x - centre) / scale. Each has one entry, or one for each column of a matrix x."""

    kind = "scale"
    centre: Array
    scale: Array

    def apply(self, x: Any) -> Value:
        x = finite_numbers(x, may_be_matrix=True)
        if not {len(self.centre), len(self.scale)} <= {1, x[0].size}:
            raise ValueError("its centre and its scale must each be one number")
        return computed((x - self.centre) / self.scale, np.False_, len(x))

    def to_record(self) -> Fields:
        return {"centre": self.centre, "scale": self.scale}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        scale = record.array("scale", (None,), finite=False)
        record.require(np.all(np.abs(scale) > 0), "scale", "must not be zero or NaN")
        return cls(record.array("centre", (None,)), scale)


def fit_scale(x: Any, center: Any = True, scale: Any = True, ddof: float = 1) -> Scaling:
    """As R's scale(): each option is True to estimate that number, False to leave it out, or the number itself."""
    x = finite_numbers(x, may_be_matrix=True)
    if center is True and scale is True and np.any(np.ptp(x, axis=0) == 0):
        raise ValueError("its argument is constant, so it has no spread to divide by")
    if center is None or scale is None or max(np.size(center), np.size(scale)) > x[0].size:
        raise ValueError("its centre and its scale must each be one number")
    if isinstance(center, bool):
        center = x.mean(axis=0) if center else 0.0
    center = np.asarray(center, np.float64).ravel()
    if isinstance(scale, bool):
        scale = np.sqrt(np.sum((x - center) ** 2, axis=0) / (len(x) - ddof)) if scale else 1.0
    return Scaling(center, np.asarray(scale, np.float64).ravel())


def fit_center(x: Any) -> Scaling:
    return fit_scale(x, scale=False)


def fit_standardize(x: Any, center: Any = True, rescale: Any = True, ddof: float = 0) -> Scaling:
    """As patsy's standardize(), which divides the sum of squares by n."""
    return fit_scale(x, center, rescale, ddof)


@dataclass
class Powers(Transform):
    """x, x^2 and so on up to the `degree`."""

    kind = "powers"
    degree: int

    @property
    def width(self) -> int:
        return self.degree

    def apply(self, x: Any) -> Value:
        x = finite_numbers(x)
        return basis(np.array([np.power(x, power) for power in range(1, self.degree + 1)]).T, first_label=0)

    def to_record(self) -> Fields:
        return {"degree": self.degree}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        return cls(record.integer("degree", 1, MAX_DIM))


@dataclass
class OrthogonalPolynomials(Transform):
    """The polynomials of degree 1 and up that are orthonormal over the fitted rows.

    With a the `centres` and s the `squared_norms`, the monic ones are P[0] = 1, P[1] = x - a[0] and
    P[k + 1] = (x - a[k]) P[k] - (s[k] / s[k - 1]) P[k - 1]. Column k is P[k] / sqrt(s[k]).
    """

    kind = "orthogonal_polynomials"
    centres: Array
    squared_norms: Array

    @classmethod
    def fit(cls, x: Array, degree: int) -> Self:
        """By Stieltjes's procedure: s[k] is the sum of P[k]^2, and a[k] is the mean of x under those weights."""
        fitted = cls(np.empty(degree), np.empty(degree + 1))
        monic = np.ones((degree + 1, len(x)))
        for k in range(degree + 1):
            squares = monic[k] ** 2
            fitted.squared_norms[k] = squares.sum()
            if k < degree:
                fitted.centres[k] = np.sum(x * squares) / fitted.squared_norms[k]
                fitted._fill_next(monic, k, x)
        return fitted

    @property
    def width(self) -> int:
        return len(self.centres)

    def apply(self, x: Any) -> Value:
        x = finite_numbers(x)
        monic = np.ones((self.width + 1, len(x)))
        for k in range(self.width):
            self._fill_next(monic, k, x)
        return basis(monic[1:].T / np.sqrt(self.squared_norms[1:]), first_label=1)

    def _fill_next(self, monic: Array, k: int, x: Array) -> None:
        """Set row k + 1 from the rows before it."""
        monic[k + 1] = (x - self.centres[k]) * monic[k]
        if k:
            monic[k + 1] -= self.squared_norms[k] / self.squared_norms[k - 1] * monic[k - 1]

    def to_record(self) -> Fields:
        return {"centres": self.centres, "squared_norms": self.squared_norms}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        centres = record.array("centres", (None,))
        record.require(1 <= len(centres) <= MAX_DIM, "centres", f"must have from 1 to {MAX_DIM} entries")
        squared_norms = record.array("squared_norms", (len(centres) + 1,))
        record.require(np.all(squared_norms > 0), "squared_norms", "must be above zero")
        return cls(centres, squared_norms)


def fit_polynomials(x: Any, degree: int = 1, raw: bool = False) -> Powers | OrthogonalPolynomials:
    x = finite_numbers(x)
    degree = whole_number("degree", degree)
    if raw:
        return Powers(degree)
    distinct = len(np.unique(x))
    if degree >= distinct:
        raise ValueError(f"the degree must be less than the number of distinct values, which is {distinct}")
    return OrthogonalPolynomials.fit(x, degree)
