"""Gaussian priors, the improper ones included."""

import itertools
import math
import reprlib
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastlap._core.targets.priors import GaussianPrior
from fastlap._util import checks
from fastlap._util.lazy import cached_property
from fastlap._util.linalg import LOG_2PI
from fastlap._util.types import Array, Mask
from fastlap.bases import Basis
from fastlap.priors.base import Form, Hyper, Prior, ScaledPart, Values
from fastlap.priors.parameters import (
    describe,
    known,
    log_interval_mass,
    named,
    parameter,
    positive,
    require_size,
    scale_parameter,
)

_SHORT = reprlib.Repr()
_SHORT.maxother = 80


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
        size, used = len(scales), scales[scales > 0]
        log_constant = float(np.log(used).sum()) - len(used) * LOG_2PI / 2
        return cls(np.zeros(size) + mean, scales, 0, np.empty((0, size)), len(used), log_constant)

    @classmethod
    def dense(cls, rows: Array, mean: Array | float = 0.0, log_constant: float = 0.0) -> "GaussianForm":
        size = rows.shape[1]
        if rows.shape == (size, size) and np.count_nonzero(rows) == np.count_nonzero(rows.diagonal()) == size:
            return replace(cls.diagonal(np.abs(rows.diagonal()), mean), log_constant=log_constant)
        return cls(np.zeros(size) + mean, np.zeros(size), 0, rows, min(rows.shape), log_constant)

    @property
    def proper(self) -> bool:
        return self.rank == len(self.mean)

    @cached_property
    def precision(self) -> Array:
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
        cancels = np.abs(self.rows @ direction).sum() <= 1e-6 * np.abs(self.rows).sum()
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


class Flat(Prior):
    """No prior: the mode is the maximum likelihood estimate. Improper, so there is no evidence."""

    def form(self, names: list[str], basis: Basis | None = None) -> GaussianForm:
        return GaussianForm.diagonal(np.zeros(len(names)))

    def __repr__(self) -> str:
        return "Flat()"


class Truncation(Flat):
    """Keep the first `m` coefficients, with a flat prior, and fix the others at zero. The model has dimension m."""

    def __init__(self, m: int) -> None:
        self.m = checks.count("m", m, 1)

    def restrict(self, basis: Basis) -> Basis:
        if self.m > basis.size:
            raise ValueError(f"Truncation({self.m}) keeps more than the {basis.size} functions of the basis; lower m.")
        return basis.truncated(self.m)

    def form(self, names: list[str], basis: Basis | None = None) -> GaussianForm:
        return super().form(names, self._require_basis(basis))

    def __repr__(self) -> str:
        return f"Truncation({self.m})"


class Sobolev(Prior):
    """Independent normals with mean zero; coefficient j = 1, 2, ... has precision j^(2s) / w."""

    def __init__(self, s: float, w: float | Hyper) -> None:
        self.s, self.w = checks.between("s", s, 0, 32), positive("w", w)

    @property
    def hypers(self) -> dict[Hyper, str]:
        return named(prior_w=self.w)

    def at(self, values: Values) -> "Sobolev":
        return Sobolev(self.s, known(self.w, values))

    def form(self, names: list[str], basis: Basis | None = None) -> GaussianForm:
        scales = np.arange(1.0, len(names) + 1) ** self.s / math.sqrt(known(self.w))
        return GaussianForm.diagonal(scales).scaled_by(self.w, -1)

    def __repr__(self) -> str:
        return f"Sobolev(s={self.s:g}, w={self.w:.4g})"


class Roughness(Prior):
    """The log prior is -weight / 2 times the roughness of the log density, of this `order`.

    Roughness is the sum of squared order-th differences of the coefficients for BSpline; the integral over u of the
    squared order-th derivative for Cosine and Fourier; and that integral weighted by (u (1 - u))^order for Legendre.
    For a Tensor it is the sum of that along each axis.

    For BSpline and Legendre, polynomials of lower degree than `order` have no roughness, and the prior is improper.
    `trend_scale` makes it proper: each such trend gets a normal prior with this sd on its root mean square.
    """

    def __init__(self, order: int, weight: float | Hyper, *, trend_scale: float | None = None) -> None:
        self.order, self.weight = checks.count("order", order, 1, 8), positive("weight", weight)
        self.trend_scale = None if trend_scale is None else checks.between("trend_scale", trend_scale, 0)

    @property
    def hypers(self) -> dict[Hyper, str]:
        return named(prior_weight=self.weight)

    def at(self, values: Values) -> "Roughness":
        return Roughness(self.order, known(self.weight, values), trend_scale=self.trend_scale)

    def form(self, names: list[str], basis: Basis | None = None) -> GaussianForm:
        basis = self._require_basis(basis)
        penalty, weight = basis.roughness(self.order), known(self.weight)
        rank = int(np.count_nonzero(penalty.scales))
        log_constant = (penalty.log_determinant + rank * (math.log(weight) - LOG_2PI)) / 2
        scales = penalty.scales
        rows: Array = np.empty((0, basis.size))
        if penalty.directions is not None:
            scales, rows = np.zeros(basis.size), penalty.root()
        scales, rows = math.sqrt(weight) * scales, math.sqrt(weight) * rows
        form = GaussianForm(np.zeros(basis.size), scales, penalty.order, rows, rank, log_constant)
        form = form.scaled_by(self.weight, 1)
        return form if self.trend_scale is None else form.with_rows(penalty.trends / self.trend_scale, penalty.trends)

    def __repr__(self) -> str:
        trends = "" if self.trend_scale is None else f", trend_scale={self.trend_scale:g}"
        return f"Roughness(order={self.order}, weight={self.weight:.4g}{trends})"


class Normal(Prior):
    """A normal prior on the coefficients, given by either `scale` or `precision`.

    `scale` (the sd) and `mean` are numbers or have an entry per coefficient. `precision` may also be a positive
    semidefinite matrix; if it is singular, the prior is improper. A number or an entry of a list may be a `Hyper`.
    """

    def __init__(self, scale: Any = None, *, mean: ArrayLike = 0, precision: Any = None) -> None:
        if (scale is None) == (precision is None):
            raise ValueError("Normal takes either scale or precision, as in Normal(2.5); give exactly one of them.")
        self.mean = parameter("mean", mean, max_rank=1)
        self._kind, given = ("scale", scale) if precision is None else ("precision", precision)
        entries = list(given) if isinstance(given, list | tuple) else [given]
        self._hypers: dict[Hyper, str] = {}
        for i, entry in enumerate(entries):
            if isinstance(entry, Hyper):
                positive(self._kind, entry)
                self._hypers.setdefault(entry, f"prior_{self._kind}[{i}]")
        if len(self._hypers) == 1:
            self._hypers = dict.fromkeys(self._hypers, f"prior_{self._kind}")
        if self._hypers:
            self._given = given if isinstance(given, Hyper) else entries
            given = self._filled({})
        self.scale = None if scale is None else scale_parameter(given)
        self.precision = None if precision is None else parameter("precision", given, max_rank=2)
        self._root: Array
        if self.scale is not None:
            self._root, self._log_determinant = 1 / self.scale, 0.0
        elif self.precision is not None and self.precision.ndim < 2:
            checks.refuse_entries("precision", self.precision, self.precision < 0, "negative", "Give 1 / variance.")
            self._root, self._log_determinant = np.sqrt(self.precision), 0.0
        elif self.precision is not None:
            self._root, self._log_determinant = _matrix_root(checks.symmetric("precision", self.precision))

    @property
    def hypers(self) -> dict[Hyper, str]:
        return self._hypers

    def at(self, values: Values) -> "Normal":
        return Normal(mean=self.mean, **{self._kind: self._filled(values)}) if self._hypers else self

    def _filled(self, values: Values) -> Any:
        given = self._given
        return known(given, values) if isinstance(given, Hyper) else [known(entry, values) for entry in given]

    def form(self, names: list[str], basis: Basis | None = None) -> GaussianForm:
        require_size(names, scale=self.scale, mean=self.mean, precision=self.precision)
        size = len(names)
        if self._root.ndim == 2:
            return GaussianForm.dense(self._root, self.mean, (self._log_determinant - len(self._root) * LOG_2PI) / 2)
        form = GaussianForm.diagonal(np.zeros(size) + self._root, self.mean)
        for hyper in self._hypers:
            chosen = True if isinstance(self._given, Hyper) else np.array([entry is hyper for entry in self._given])
            form = form.scaled_by(hyper, -2 if self._kind == "scale" else 1, chosen)
        return form

    def __repr__(self) -> str:
        if self._hypers:
            return f"Normal({self._kind}={_SHORT.repr(self._given)}, {describe(mean=self.mean)})"
        return f"Normal({describe(scale=self.scale, mean=self.mean, precision=self.precision)})"


class Averaged(Prior):
    """The normal prior that `density` puts in place of a mixture of roughness penalties, for one sample and basis."""

    def __init__(self, form: GaussianForm, description: str) -> None:
        self._form, self._description = form, description

    def form(self, names: list[str], basis: Basis | None = None) -> GaussianForm:
        require_size(names, mean=self._form.mean)
        return self._form

    def __repr__(self) -> str:
        return self._description


def _matrix_root(precision: Array) -> tuple[Array, float]:
    """R of full row rank with R'R = precision, and the log determinant of R R'."""
    diagonal = np.diagonal(precision)
    scales = np.sqrt(np.where(diagonal > 0, diagonal, 1))  # so that the rank does not depend on units
    values, vectors = np.linalg.eigh(precision / np.outer(scales, scales))
    if values[0] < -1e-8 * abs(values[-1]):
        raise ValueError(
            f"precision must be positive semidefinite, but has the scaled eigenvalue {values[0]:.3g}. "
            "Pass the inverse of a covariance matrix."
        )
    kept = values > 16 * np.finfo(np.float64).eps * values[-1]
    root = (vectors[:, kept] * np.sqrt(values[kept])).T * scales
    if kept.all():
        return root, float(np.log(values).sum() + 2 * np.log(scales).sum())
    return root, 2 * float(np.log(np.abs(np.diagonal(np.linalg.qr(root.T, mode="r")))).sum())
