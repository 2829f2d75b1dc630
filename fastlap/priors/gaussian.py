"""Gaussian priors, the improper ones included."""

import math
import reprlib
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastlap._util import checks
from fastlap._util.linalg import LOG_2PI
from fastlap._util.types import Array
from fastlap.bases import Basis
from fastlap.priors.base import Hyper, Prior, Values
from fastlap.priors.gaussian_form import GaussianForm
from fastlap.priors.parameters import (
    describe,
    in_words,
    known,
    named,
    parameter,
    positive,
    require_size,
    scale_parameter,
)

MAX_SMOOTHNESS = 32  # of a Sobolev prior, so that j^(2s) is finite for any size of basis
MAX_ORDER = 8  # of a roughness penalty. The weights of a difference grow as 2^order, and cost it as many digits
# Eigenvalues of a precision with a unit diagonal, relative to the largest:
NEGATIVE_EIGENVALUE = -1e-8  # one above this is put down to the rounding of the user's own arithmetic
ZERO_EIGENVALUE = 16 * np.finfo(np.float64).eps  # one below this is within the rounding of the decomposition

_SHORT = reprlib.Repr()
_SHORT.maxother = 80  # characters, enough for a Hyper with its prior


class Flat(Prior):
    """No prior: the mode is the maximum likelihood estimate. Improper, so there is no evidence."""

    def form(self, names: list[str], basis: Basis | None = None) -> GaussianForm:
        return GaussianForm.diagonal(np.zeros(len(names)))

    def in_words(self) -> str:
        return "flat"

    def __repr__(self) -> str:
        return "Flat()"


class Truncation(Flat):
    """Keep the first functions of a basis, under a flat prior, and fix the other coefficients at zero.

    Parameters
    ----------
    m : int
        How many to keep. The model has this dimension.
    """

    def __init__(self, m: int) -> None:
        self.m = checks.count("m", m, 1)

    def restrict(self, basis: Basis) -> Basis:
        if self.m > basis.size:
            raise ValueError(f"Truncation({self.m}) keeps more than the {basis.size} functions of the basis; lower m.")
        return basis.truncated(self.m)

    def form(self, names: list[str], basis: Basis | None = None) -> GaussianForm:
        return super().form(names, self._require_basis(basis))

    def in_words(self) -> str:
        return f"flat on the first {self.m} coefficients, with the rest held at zero"

    def __repr__(self) -> str:
        return f"Truncation({self.m})"


class Sobolev(Prior):
    """Independent normals with mean zero, in which coefficient j = 1, 2, ... has precision j^(2s) / w.

    Parameters
    ----------
    s : float
        The smoothness. On a cosine or Fourier basis, the prior penalises the derivative of this order.
    w : float or Hyper
        The variance of the first coefficient.

    Examples
    --------
    >>> fl.priors.Sobolev(2, 10)
    Sobolev(s=2, w=10)
    """

    def __init__(self, s: float, w: float | Hyper) -> None:
        self.s, self.w = checks.between("s", s, 0, MAX_SMOOTHNESS), positive("w", w)

    @property
    def hypers(self) -> dict[Hyper, str]:
        return named(prior_w=self.w)

    def at(self, values: Values) -> "Sobolev":
        return Sobolev(self.s, known(self.w, values))

    def form(self, names: list[str], basis: Basis | None = None) -> GaussianForm:
        scales = np.arange(1.0, len(names) + 1) ** self.s / math.sqrt(known(self.w))
        return GaussianForm.diagonal(scales).scaled_by(self.w, -1)

    def in_words(self) -> str:
        return f"normal, with {in_words('variance', self.w)} for the first coefficient, falling as j^{-2 * self.s:g}"

    def __repr__(self) -> str:
        return f"Sobolev(s={self.s:g}, w={self.w:.4g})"


class Roughness(Prior):
    """The log prior is -weight / 2 times the roughness of the log density, of this `order`.

    Roughness is the sum of squared order-th differences of the coefficients for BSpline; the integral over u of the
    squared order-th derivative for Cosine and Fourier; and that integral weighted by (u (1 - u))^order for Legendre.
    For a Tensor it is the sum of that along each axis.

    Parameters
    ----------
    order : int
        From 1 to 8. 2 draws the density towards an exponential, and 3 towards a normal, on a B-spline basis.
    weight : float or Hyper
        A larger one gives a smoother density.
    trend_scale : float, optional
        For BSpline and Legendre, polynomials of lower degree than `order` have no roughness, and the prior is improper.
        This makes it proper: each such trend gets a normal prior with this sd on its root mean square.

    Examples
    --------
    >>> fl.priors.Roughness(2, 10, trend_scale=5)
    Roughness(order=2, weight=10, trend_scale=5)
    """

    def __init__(self, order: int, weight: float | Hyper, *, trend_scale: float | None = None) -> None:
        self.order, self.weight = checks.count("order", order, 1, MAX_ORDER), positive("weight", weight)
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

    def in_words(self) -> str:
        trends = (
            "" if self.trend_scale is None else f", and an sd of {self.trend_scale:g} for the trends that it leaves"
        )
        return f"a penalty on roughness of order {self.order}, with {in_words('weight', self.weight)}{trends}"

    def __repr__(self) -> str:
        trends = "" if self.trend_scale is None else f", trend_scale={self.trend_scale:g}"
        return f"Roughness(order={self.order}, weight={self.weight:.4g}{trends})"


class Normal(Prior):
    """A normal prior on the coefficients, given by either `scale` or `precision`.

    Parameters
    ----------
    scale : float, Hyper or array_like, optional
        The sd of all coefficients, or one for each. An entry of a list may be a `Hyper`.
    mean : float or array_like
        One for all coefficients, or one for each.
    precision : float, Hyper or array_like, optional
        The inverse variance, in any form that `scale` takes, or a positive semidefinite matrix. If that is singular,
        the prior is improper.

    Examples
    --------
    A wide prior on an intercept, and a narrow one on two slopes:

    >>> fl.priors.Normal([10, 0.5, 0.5])
    Normal(scale=[10, 0.5, 0.5], mean=0)
    """

    def __init__(self, scale: Any = None, *, mean: ArrayLike = 0, precision: Any = None) -> None:
        if (scale is None) == (precision is None):
            raise ValueError("Normal takes either scale or precision, as in Normal(2.5); give exactly one of them.")
        self.mean = parameter("mean", mean, max_rank=1)
        self._kind, given = ("scale", scale) if precision is None else ("precision", precision)
        self._hypers = _hypers_among(self._kind, given)
        if self._hypers:
            self._given = given if isinstance(given, Hyper) else list(given)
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
        """The scale or precision as it was given, with numbers in place of its Hypers."""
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

    def in_words(self) -> str:
        name = "sd" if self._kind == "scale" else "precision"
        if not self._hypers:
            given = self.precision if self.scale is None else self.scale
            assert given is not None
            spread = in_words(name, given)
        elif isinstance(self._given, Hyper):
            spread = in_words(name, self._given)
        else:
            counts = [(hyper, sum(entry is hyper for entry in self._given)) for hyper in self._hypers]
            spread = (
                ", ".join(f"{in_words(name, hyper)} for {count}" for hyper, count in counts) + " of the coefficients"
            )
            if sum(count for _, count in counts) < len(self._given):
                spread += ", and given for the rest"
        return f"normal with {in_words('mean', self.mean)} and {spread}"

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

    def in_words(self) -> str:
        return "favours smooth curves, and learns how smooth from the data"

    def __repr__(self) -> str:
        return self._description


def _hypers_among(name: str, given: Any) -> dict[Hyper, str]:
    """Each is named for its first entry, unless it is the only one."""
    hypers: dict[Hyper, str] = {}
    for i, entry in enumerate(given if isinstance(given, list | tuple) else [given]):
        if isinstance(entry, Hyper):
            positive(name, entry)
            hypers.setdefault(entry, f"prior_{name}[{i}]")
    return dict.fromkeys(hypers, f"prior_{name}") if len(hypers) == 1 else hypers


def _matrix_root(precision: Array) -> tuple[Array, float]:
    """R of full row rank with R'R = precision, and the log determinant of R R'."""
    diagonal = np.diagonal(precision)
    scales = np.sqrt(np.where(diagonal > 0, diagonal, 1))  # so that the rank does not depend on units
    values, vectors = np.linalg.eigh(precision / np.outer(scales, scales))
    if values[0] < NEGATIVE_EIGENVALUE * abs(values[-1]):
        raise ValueError(
            f"precision must be positive semidefinite, but has the scaled eigenvalue {values[0]:.3g}. "
            "Pass the inverse of a covariance matrix."
        )
    kept = values > ZERO_EIGENVALUE * values[-1]
    root = (vectors[:, kept] * np.sqrt(values[kept])).T * scales
    if kept.all():
        return root, float(np.log(values).sum() + 2 * np.log(scales).sum())
    return root, 2 * float(np.log(np.abs(np.diagonal(np.linalg.qr(root.T, mode="r")))).sum())
