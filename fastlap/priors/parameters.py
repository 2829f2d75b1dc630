"""Checks and descriptions of the parameters of priors, any of which may be a Hyper."""

import math
import reprlib
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastlap._util import checks
from fastlap._util.types import Array
from fastlap.priors.base import Hyper, Values

SMALLEST_SCALE = 1e-150  # so that the square of its inverse is finite
MOST_NAMES_SHOWN = 50  # in an error; a longer list is cut short
MOST_ENTRIES_SHOWN = 12  # of an array in a printout, which must stay on one line


def positive(name: str, value: Any) -> float | Hyper:
    if not isinstance(value, Hyper):
        return checks.between(name, value, 0)
    if not value.logged:
        raise ValueError(f"{name} is positive, so {name}={value} needs a low end above zero, such as 1e-3.")
    return value


def named(**parameters: Any) -> dict[Hyper, str]:
    """Those of the parameters that are Hypers, with their names."""
    return {value: name for name, value in parameters.items() if isinstance(value, Hyper)}


def known(value: float | Hyper, values: Values | None = None) -> float:
    """A parameter as a number. A Hyper without a value counts as one."""
    return (values or {}).get(value, 1.0) if isinstance(value, Hyper) else value


def parameter(name: str, value: ArrayLike, max_rank: int) -> Array:
    """A checked copy of a number, a vector or, if `max_rank` is 2, a square matrix."""
    if isinstance(value, int | float) and math.isfinite(value):
        return np.array(value, np.float64)
    array = checks.finite_array(name, value).copy()
    if array.ndim > max_rank or len(set(array.shape)) > 1 or array.size == 0:
        forms = "a number or a vector" if max_rank == 1 else "a number, a vector or a square matrix"
        raise ValueError(f"{name} must be {forms}, not an array of shape {array.shape}.")
    return array


def scale_parameter(value: ArrayLike) -> Array:
    scale = parameter("scale", value, max_rank=1)
    if np.count_nonzero(tiny := scale < SMALLEST_SCALE):
        checks.refuse_entries("scale", scale, scale <= 0, "not positive", "Give standard deviations.")
        checks.refuse_entries("scale", scale, tiny, "too small to square", "Rescale the coefficients.")
    return scale


def require_size(names: list[str], **parameters: Array | None) -> None:
    for name, value in parameters.items():
        if value is not None and value.ndim and len(value) != len(names):
            shown = names if len(names) <= MOST_NAMES_SHOWN else reprlib.repr(names)
            raise ValueError(
                f"The prior's {name} has shape {value.shape}, but the model has {len(names)} coefficients: {shown}. "
                "Give one entry for each, or a single number."
            )


def describe(**parameters: Array | None) -> str:
    """Keyword arguments, with long arrays cut short."""
    return ", ".join(f"{name}={_one_line(value)}" for name, value in parameters.items() if value is not None)


def in_words(name: str, value: Array | float | Hyper) -> str:
    """Such as "sd 2", "sds [1, 2]" or "a given precision matrix"."""
    if isinstance(value, Hyper):
        return f"{name} {value.in_words()}"
    values = np.asarray(value)
    if values.ndim == 2:
        return f"a given {name} matrix"
    return f"{name}{'s' if values.ndim else ''} {_one_line(values)}"


def _one_line(value: Array) -> str:
    if value.ndim == 2:
        return f"<matrix of shape {value.shape}>"
    return np.array2string(
        value,
        max_line_width=sys.maxsize,
        separator=", ",
        threshold=MOST_ENTRIES_SHOWN,
        formatter={"all": "{:.4g}".format},
    )


def log_interval_mass(cdf: Callable[[Array], Array], lows: Array, highs: Array) -> float:
    """The log probability of a box, for independent variables with this symmetric law.

    An interval right of zero is mirrored to the left, where the cdf keeps its digits.
    """
    with np.errstate(divide="ignore"):
        return float(np.log(np.where(lows > 0, cdf(-lows) - cdf(-highs), cdf(highs) - cdf(lows))).sum())
