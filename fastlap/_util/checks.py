"""Argument checks. Each message names the argument, what was seen and a remedy."""

import contextlib
import datetime
import math
import numbers
import os
import reprlib
from collections.abc import Collection
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastlap._core.simd import simd
from fastlap._util.lock import exclusive
from fastlap._util.types import Array, Mask

Function = TypeVar("Function")
MAX_DIM = 8192  # of any model, whose Hessian is dense
MAX_RESULT_VALUES = 2**31  # 16 GiB
LARGEST = 1e100  # of a regression's data, so that the squares of them and of their inverses are far from overflow
ASYMMETRY = 1e-6  # in correlation. A matrix that was inverted in double precision is symmetric to well within this
SEED_BYTES = 16  # the size of the pool in NumPy's SeedSequence
NOT_NUMBERS = {
    "c": "complex numbers; pass their real part or their size",
    "M": "dates (datetime64); subtract a start and divide by a unit such as np.timedelta64(1, 'h')",
    "m": "durations (timedelta64); divide them by a unit such as np.timedelta64(1, 's')",
}


def count(name: str, value: Any, least: int, most: float = math.inf) -> int:
    if type(value) is int and least <= value <= most:  # the tests below take a microsecond
        return value
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    whole = real and (isinstance(value, numbers.Integral) or float(value).is_integer())
    if not whole or not least <= value <= most:
        span = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        error = ValueError if isinstance(value, numbers.Real) else TypeError
        raise error(f"{name} must be a whole number {span}, not {value!r}.")
    return int(value)


def result_shape(asked: str, *shape: int, remedy: str = "Ask for fewer at a time.") -> None:
    """Refuse a result that would not fit in memory. `asked` names the argument that sets its size."""
    if math.prod(shape) > MAX_RESULT_VALUES:
        raise ValueError(
            f"{asked} would give {' x '.join(map(str, shape))} values, past the limit of {MAX_RESULT_VALUES} "
            f"for one result. {remedy}"
        )


def between(name: str, value: Any, low: float, high: float = math.inf) -> float:
    """A real number strictly between low and high."""
    if not isinstance(value, numbers.Real) or isinstance(value, bool):
        raise TypeError(f"{name} must be a number, not {reprlib.repr(value)}.")
    if not low < float(value) < high:
        span = f"finite and above {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        raise ValueError(f"{name} must be {span}, not {value!r}.")
    return float(value)


def choice(name: str, value: Any, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}.")
    return value


def instance(name: str, value: Any, kind: type, example: str, noun: str | None = None) -> None:
    """`noun` is the word for the kind, unless the argument is named for it, as `prior` and `model` are."""
    if not isinstance(value, kind):
        # A scrap of the printout of a result or a frame would say nothing.
        shown = f"a {type(value).__name__}" if hasattr(value, "plot") else reprlib.repr(value)
        raise TypeError(f"{name} must be a {noun or name} such as {example}, not {shown}.")


def callback(name: str, value: Function, example: str) -> Function:
    if not callable(value):
        raise TypeError(f"{name} must be a callable such as {example}, not {reprlib.repr(value)}.")
    return value


def generator(rng: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise type(error)(f"rng must be None, a whole number from 0 up or a NumPy generator, not {rng!r}.") from None


def seed(rng: Any) -> int:
    """Entropy drawn from the generator, since not every generator can spawn others."""
    return int.from_bytes(os.urandom(SEED_BYTES) if rng is None else generator(rng).bytes(SEED_BYTES))


def bounds(value: Any, *, finite: bool) -> tuple[float, float]:
    """(low, high), where None stands for no bound."""
    try:
        low, high = value
        low, high = -math.inf if low is None else float(low), math.inf if high is None else float(high)
    except (TypeError, ValueError):
        raise ValueError(f"bounds must be a pair of numbers (low, high), not {reprlib.repr(value)}.") from None
    if not low < high:
        raise ValueError(f"bounds must be (low, high) with low < high, not {value!r}.")
    if finite and not math.isfinite(high - low):
        raise ValueError(f"bounds must be finite here, not {value!r}; give an interval that holds the data.")
    return low, high


def each(name: str, value: Any, columns: int, single: bool) -> list[Any]:
    """An option for each column of x, from a sequence of them or from a `single` one that serves them all."""
    values = [value] * columns if single else list(value)
    if len(values) != columns:
        noun = "column" if columns == 1 else "columns"
        raise ValueError(
            f"{name}={reprlib.repr(value)} has {len(values)} entries, but x has {columns} {noun}. "
            "Give one for each, with None where there is none."
        )
    return values


def is_pairs(value: Any) -> bool:
    """Whether these bounds are for several columns: a sequence that holds sequences."""
    return np.iterable(value) and any(np.iterable(entry) and not isinstance(entry, str) for entry in value)


def numbers_in(name: str, value: Any) -> NDArray[Any]:
    """An array of real numbers in its own dtype, copied only if it must be. Missing entries become NaN."""
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        return value
    try:
        with exclusive() if type(value).__module__.startswith("pandas") else contextlib.nullcontext():
            array = np.asarray(value)
    except ValueError:
        raise ValueError(f"{name} has rows of unequal length; pass a rectangular array of numbers.") from None
    if array.dtype.kind == "O":
        array = np.array([_number(name, entry) for entry in array.flat], dtype=np.float64).reshape(array.shape)
    if array.dtype.kind not in "biuf":
        held = NOT_NUMBERS.get(array.dtype.kind, f"text or records (dtype {array.dtype}); convert it to numbers")
        raise TypeError(f"{name} holds {held}.")
    if array is not value and isinstance(value, np.ma.MaskedArray) and value.mask.any():
        return np.where(value.mask, np.nan, array)
    return array


def _number(name: str, entry: Any) -> float:
    if entry is None or type(entry).__name__ in ("NAType", "NaTType"):
        return math.nan
    if isinstance(entry, str | bytes):
        raise TypeError(f"{name} holds text, such as {reprlib.repr(entry)}; convert it to numbers.")
    if isinstance(entry, datetime.date | np.datetime64):
        raise TypeError(f"{name} holds dates, such as {entry}; convert them to numbers, such as days since a start.")
    if isinstance(entry, complex | np.timedelta64) or not hasattr(entry, "__float__"):
        raise TypeError(f"{name} holds {reprlib.repr(entry)}, a {type(entry).__name__}; pass an array of numbers.")
    try:
        return float(entry)
    except OverflowError:
        raise ValueError(f"{name} holds {reprlib.repr(entry)}, too large for double precision. Rescale it.") from None


def for_kernels(array: NDArray[Any]) -> Array:
    """Aligned, C-ordered float64; copied only if it is not that already."""
    array = np.asarray(array, dtype=np.float64, order="C")
    return array if array.flags.aligned else array.copy()


def floats(name: str, value: Any) -> Array:
    return for_kernels(numbers_in(name, value))


def points(name: str, array: Array, dimensions: int) -> tuple[Array, tuple[int, ...]]:
    """A vector of numbers or a matrix of rows, and the shape that has an entry for each of them."""
    if dimensions == 1:
        return array.ravel(), array.shape
    if array.shape[-1:] != (dimensions,):
        raise ValueError(
            f"{name} must have {dimensions} columns, along its last axis, but has shape {array.shape}. "
            "Put each point in a row."
        )
    return array.reshape(-1, dimensions), array.shape[:-1]


def refuse_entries(name: str, array: NDArray[Any], bad: Mask, fault: str, remedy: str) -> None:
    """Raise if any entry is `bad`, with their number and the first of them."""
    if np.count_nonzero(bad):
        first = tuple(int(i) for i in np.unravel_index(bad.argmax(), bad.shape))
        raise refusal(name, int(np.count_nonzero(bad)), array[first], first, fault, remedy)


def refusal(name: str, total: int, value: Any, position: tuple[int, ...], fault: str, remedy: str) -> ValueError:
    where = f" at position {position[0] if len(position) == 1 else position}" if position else ""
    return ValueError(
        f"{name} has {total} {'value that is' if total == 1 else 'values that are'} {fault}; "
        f"the first is {value}{where}. {remedy}"
    )


def refuse_non_finite(name: str, array: NDArray[Any]) -> None:
    if np.count_nonzero(finite := np.isfinite(array)) < array.size:
        refuse_entries(name, array, ~finite, "NaN, missing or infinite", "Remove or replace them.")


def refuse_huge(name: str, array: Array) -> None:
    """Refuse values beyond LARGEST in size, and any that are not finite."""
    low, high = simd.extremes(for_kernels(array).ravel()) if array.size else (0, 0)
    if not -LARGEST <= low <= high <= LARGEST:
        refuse_non_finite(name, array)
        refuse_entries(name, array, np.abs(array) > LARGEST, f"beyond {LARGEST:g} in size", "Change the units.")


def refuse_non_counts(name: str, array: Array, remedy: str) -> None:
    if not simd.are_counts(for_kernels(array).ravel()):
        counts = np.isfinite(array) & (array >= 0) & (array == np.floor(array))
        refuse_entries(name, array, ~counts, "not a count", remedy)


def shaped(name: str, value: Any, *shapes: tuple[int, ...]) -> Array:
    """A float64 array of one of these shapes, or of any if none is given."""
    array = floats(name, value)
    if shapes and array.shape not in shapes:
        raise ValueError(f"{name} must have shape {' or '.join(map(str, shapes))}, not {array.shape}.")
    return array


def finite_array(name: str, value: Any, *shapes: tuple[int, ...]) -> Array:
    array = shaped(name, value, *shapes)
    refuse_non_finite(name, array)
    return array


def start(x0: Any) -> Array:
    vector = np.atleast_1d(numbers_in("x0", x0))
    if vector.ndim != 1 or not 0 < len(vector) <= MAX_DIM:
        remedy = " If its rows are walkers, pass one of them, as x0[0]." if vector.ndim == 2 else ""
        raise ValueError(f"x0 must be a vector of 1 to {MAX_DIM} coordinates, not of shape {vector.shape}.{remedy}")
    return finite_array("x0", vector)


def symmetric(name: str, matrix: Array) -> Array:
    """A square matrix that is symmetric but for rounding, made exactly so."""
    scales = np.sqrt(np.abs(np.diagonal(matrix)))
    uneven = np.abs(matrix - matrix.T) > ASYMMETRY * np.outer(scales, scales)
    refuse_entries(name, matrix, uneven, "not mirrored across the diagonal", "Pass a symmetric matrix.")
    return (matrix + matrix.T) / 2


def cholesky(name: str, matrix: Array) -> Array:
    if matrix.ndim != 2:
        raise ValueError(f"{name} must be a square matrix, not of shape {matrix.shape}.")
    try:
        return np.linalg.cholesky(symmetric(name, matrix))
    except np.linalg.LinAlgError:
        lowest = np.linalg.eigvalsh(matrix)[0]
        raise ValueError(
            f"{name} must be positive definite, like a covariance, but has the eigenvalue {lowest:.3g}."
        ) from None
