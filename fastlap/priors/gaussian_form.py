"""A Gaussian prior on a known number of coefficients, held as a root of its precision."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastlap._core.targets.priors import GaussianPrior
from fastlap._util.lazy import cached_property
from fastlap._util.linalg import LOG_2PI
from fastlap._util.types import Array, Mask
from fastlap.priors.base import Form, Hyper, ScaledPart, StudentTerms
from fastlap.priors.parameters import (
    log_interval_mass,
)

CANCELLED = 1e-6  # a product this small beside the rows' own size is zero but for rounding


class Scaling(NamedTuple):
    """A Hyper to this `power` multiplies the squares of the chosen `scales` of a form, and of its first `rows` rows."""

    hyper: Hyper
    power: int
    scales: Mask
    rows: int = 0


@dataclass(frozen=True, eq=False)
class GaussianForm(Form):
    """log_constant - |R (v - mean)|^2 / 2, where R stacks diag(scales) D^order on `rows`, and D takes differences.

    `log_constant` normalises it along the `rank` directions that R constrains. The `scalings` say how it depends on
    any Hypers, each of which counts as one here.
    """

    mean: Array
    scales: Array
    order: int
    rows: Array
    rank: int
    log_constant: float
    scalings: tuple[Scaling, ...] = ()

    @classmethod
    def diagonal(cls, scales: Array, mean: Array | float = 0.0) -> "GaussianForm":
        """Independent normals with these inverse sds. A zero leaves its coefficient free."""
        size, used = len(scales), scales[scales > 0]
        log_constant = float(np.log(used).sum()) - len(used) * LOG_2PI / 2
        return cls(np.zeros(size) + mean, scales, 0, np.empty((0, size)), len(used), log_constant)

    @classmethod
    def dense(cls, rows: Array, mean: Array | float = 0.0, log_constant: float = 0.0) -> "GaussianForm":
        """R is these rows, which have full rank."""
        size = rows.shape[1]
        if rows.shape == (size, size) and np.count_nonzero(rows) == np.count_nonzero(rows.diagonal()) == size:
            return replace(cls.diagonal(np.abs(rows.diagonal()), mean), log_constant=log_constant)
        return cls(np.zeros(size) + mean, np.zeros(size), 0, rows, min(rows.shape), log_constant)

    @classmethod
    def from_precision(cls, precision: Array, root: Array, log_determinant: float, mean: Array) -> "GaussianForm":
        """The proper normal whose precision is root' root, which then need not be formed again."""
        size = len(mean)
        form = cls(mean, np.zeros(size), 0, root, size, (log_determinant - size * LOG_2PI) / 2)
        vars(form)["precision"] = precision
        return form

    @property
    def proper(self) -> bool:
        return self.rank == len(self.mean)

    @cached_property
    def precision(self) -> Array:
        """R'R, as a dense matrix."""
        matrix = self.rows.T @ self.rows if len(self.rows) else np.zeros((len(self.mean),) * 2)
        if not self.order:
            matrix.ravel()[:: len(matrix) + 1] += self.scales * self.scales
            return matrix
        stencil = [(-1) ** k * math.comb(self.order, k) for k in range(self.order + 1)]
        size, squares = len(matrix), self.scales**2
        for (i, left), (j, right) in itertools.product(enumerate(stencil), repeat=2):
            matrix.ravel()[i * size + j :: size + 1][: len(squares)] += left * right * squares
        return matrix

    def root(self) -> Array:
        """R, without its rows of zeros."""
        stacked = np.vstack([self.scales[:, None] * np.diff(np.eye(len(self.mean)), self.order, axis=0), self.rows])
        return stacked[stacked.any(axis=1)]

    def ignores(self, direction: Array) -> bool:
        """Whether moving the coefficients along this direction leaves it unchanged."""
        cancels = np.abs(self.rows @ direction).sum() <= CANCELLED * np.abs(self.rows).sum()
        return not self.proper and bool(cancels) and not (self.scales * np.diff(direction, self.order)).any()

    def with_rows(self, rows: Array, directions: Array) -> "GaussianForm":
        """Add a standard normal on each of rows @ v, to constrain these orthogonal directions, so far free."""
        slopes = np.abs((rows * directions).sum(axis=1)) / np.linalg.norm(directions, axis=1)
        log_constant = self.log_constant + float(np.log(slopes).sum()) - len(rows) * LOG_2PI / 2
        return replace(self, rows=np.vstack([self.rows, rows]), rank=self.rank + len(rows), log_constant=log_constant)

    def scaled_by(self, value: float | Hyper, power: int, chosen: Mask | bool = True) -> "GaussianForm":
        """Note that the precision of the chosen scales, and of all rows so far, grows as this power of `value`."""
        if not isinstance(value, Hyper):
            return self
        scaling = Scaling(value, power, chosen & (self.scales > 0), len(self.rows))
        return replace(self, scalings=(*self.scalings, scaling))

    def student_terms(self) -> StudentTerms:
        return StudentTerms(np.empty(0, np.intp), *np.empty((3, 0)))

    def split_by_hyper(self) -> tuple[list[ScaledPart], "GaussianForm"]:
        parts, rest = [], replace(self, scalings=())
        for hyper, power, chosen, rows in self.scalings:
            part = replace(rest, scales=np.where(chosen, rest.scales, 0), rows=rest.rows[:rows])
            parts.append(ScaledPart(hyper, power, int(np.count_nonzero(chosen)) + rows, part))
            rest = replace(rest, scales=np.where(chosen, 0, rest.scales), rows=rest.rows[rows:])
        return parts, rest

    def log_mass(self, lows: Array, highs: Array) -> float | None:
        from scipy.special import ndtr

        if self.order or len(self.rows) or not self.proper:
            return None
        return log_interval_mass(ndtr, (lows - self.mean) * self.scales, (highs - self.mean) * self.scales)

    def compile(self) -> GaussianPrior:
        precision = self.precision if self.order or len(self.rows) else None
        return GaussianPrior(self.mean, self.scales, self.order, np.ascontiguousarray(self.rows), precision)
