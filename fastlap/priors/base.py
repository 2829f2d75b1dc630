"""What a prior must provide, and the checks that priors share."""

import math
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from fastlap._core.targets import target
from fastlap._util import checks
from fastlap._util.types import Array
from fastlap.bases import Basis

if TYPE_CHECKING:
    from fastlap.priors.hyper import Hyper, Values


class Form(ABC):
    """A prior on a known number of coefficients. Its log density is `log_constant` plus the compiled term."""

    log_constant: float
    mean: Array

    @property
    @abstractmethod
    def proper(self) -> bool: ...

    @abstractmethod
    def compile(self) -> target.Prior: ...

    @abstractmethod
    def log_mass(self, lows: Array, highs: Array) -> float | None:
        """The log probability of a box, or None if the coefficients are not independent."""


class Prior(ABC):
    @property
    def hypers(self) -> dict["Hyper", str]:
        """Its unknown parameters, with names. In `form` each counts as one."""
        return {}

    def at(self, values: "Values") -> "Prior":
        """With these values for its Hypers."""
        return self

    def restrict(self, basis: Basis) -> Basis:
        """The functions whose coefficients may be other than zero."""
        return basis

    @abstractmethod
    def form(self, names: list[str], basis: Basis | None = None) -> Form:
        """The prior on these coefficients, which in a log-density model belong to `basis`."""

    def form_above(self, names: list[str], lows: Array) -> Form:
        """The same on coordinates that have these lower bounds."""
        return self.form(names)

    def _require_basis(self, basis: Basis | None) -> Basis:
        if basis is None:
            raise ValueError(f"{self} is a prior on a basis, which this model has not. Use Normal, StudentT or Flat.")
        return basis


def parameter(name: str, value: ArrayLike, max_rank: int) -> Array:
    if isinstance(value, int | float) and math.isfinite(value):
        return np.array(value, np.float64)
    array = checks.finite_array(name, value).copy()
    if array.ndim > max_rank or len(set(array.shape)) > 1 or array.size == 0:
        forms = "a number or a vector" if max_rank == 1 else "a number, a vector or a square matrix"
        raise ValueError(f"{name} must be {forms}, not an array of shape {array.shape}.")
    return array


def scale_parameter(value: ArrayLike) -> Array:
    scale = parameter("scale", value, max_rank=1)
    if np.count_nonzero(tiny := scale < 1e-150):
        checks.refuse_entries("scale", scale, scale <= 0, "not positive", "Give standard deviations.")
        checks.refuse_entries("scale", scale, tiny, "too small to square", "Rescale the coefficients.")
    return scale


def require_size(names: list[str], **parameters: Array | None) -> None:
    for name, value in parameters.items():
        if value is not None and value.ndim and len(value) != len(names):
            shown = names if len(names) <= 50 else reprlib.repr(names)
            raise ValueError(
                f"The prior's {name} has shape {value.shape}, but the model has {len(names)} coefficients: {shown}. "
                "Give one entry for each, or a single number."
            )


def describe(**parameters: Array | None) -> str:
    """Keyword arguments, with long arrays cut short."""
    shown = {
        name: np.array2string(value, 10**6, separator=", ", threshold=12, formatter={"all": "{:.4g}".format})
        if value.ndim < 2
        else f"<matrix of shape {value.shape}>"
        for name, value in parameters.items()
        if value is not None
    }
    return ", ".join(f"{name}={text}" for name, text in shown.items())


def log_interval_mass(cdf: Callable[[Array], Array], lows: Array, highs: Array) -> float:
    """For independent variables with this symmetric law. Intervals are mirrored to the left, where cdf is precise."""
    with np.errstate(divide="ignore"):
        return float(np.log(np.where(lows > 0, cdf(-lows) - cdf(-highs), cdf(highs) - cdf(lows))).sum())
