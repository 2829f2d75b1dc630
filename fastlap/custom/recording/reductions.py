"""Sums and other reductions of cells, each in its cheapest form."""

import functools
import math

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from fastlap._core.tape.cells import entry, has_variable, is_run, single, variable_mask
from fastlap._core.tape.elementwise import Elementwise
from fastlap._core.tape.logistic_sum import LogisticSum
from fastlap._core.tape.sums import ColumnSums, Dot, RowSums
from fastlap._util.types import Array
from fastlap.custom.recording.arithmetic import FEW_ENTRIES, apply, broadcast
from fastlap.custom.recording.tape import Cell, Cells, current

Axis = int | tuple[int, ...] | None

# Terms are summed apart only if the constants in them sum to less than this. Cancellation between the two sums then
# costs less than 1e-9.
MAX_SEPARATE_SUM = 1e6
# A greater sum is allowed if its entries are below this, as it then costs under 1e-12 for each. Nor may data lie this
# many times their range from zero, since a factor may follow that makes their units large.
MAX_SEPARATE_ENTRY = 1e3
# Constants are sought this many additions back. That covers a residual written term by term, and ends a recurrence.
OFFSET_DEPTH = 6


def reduce(name: str, cells: Array, axis: Axis = None, keepdims: bool = False) -> Array:
    """Reduce along axes by an associative operation. Unless that is "add", none of them may be empty."""
    reduced = tuple(range(cells.ndim)) if axis is None else normalize_axis_tuple(axis, cells.ndim)
    kept = [index for index in range(cells.ndim) if index not in reduced]
    shape = [cells.shape[index] for index in kept]
    matrix = cells.transpose([*kept, *reduced]).reshape(math.prod(shape), math.prod(cells.shape[i] for i in reduced))
    result = (_row_sums(matrix) if name == "add" else _fold(name, matrix)).reshape(shape)
    return np.expand_dims(result, reduced) if keepdims else result


def _fold(name: str, matrix: Array) -> Array:
    """Reduce each row. A long one is halved again and again, so that it takes a few steps on arrays."""
    if not matrix.shape[1]:
        raise ValueError(f"The {name} of an empty array is not defined.")
    while (half := matrix.shape[1] // 2) > FEW_ENTRIES // 2:
        halved = broadcast(name, matrix[:, :half], matrix[:, half : 2 * half])
        matrix = np.hstack([halved, matrix[:, 2 * half :]])
    return functools.reduce(functools.partial(broadcast, name), matrix.T).copy()


def _row_sums(matrix: Array) -> Array:
    rows, columns = matrix.shape
    if not matrix.size:
        return np.zeros(rows)
    if rows == 1:
        return np.array([entry(total(matrix[0]))])
    if columns <= FEW_ENTRIES:
        return _fold("add", matrix)
    if columns >= rows:
        return current().add(RowSums(rows, columns), matrix.flatten())
    return current().add(ColumnSums(columns, rows), matrix.T.flatten())


def total(cells: Array) -> Cell:
    """The sum of flat cells. A factor or a term that all of them share is taken out of it."""
    if len(cells) <= FEW_ENTRIES:
        return functools.reduce(functools.partial(apply, "add"), map(single, cells.tolist()), 0.0)
    if not is_run(cells):
        mask = variable_mask(cells)
        if not mask.all():
            return apply("add", total(cells[mask]), float(cells[~mask].sum()))
        bits = np.sort(cells.view(np.int64))
        starts = np.flatnonzero(np.append(True, bits[1:] != bits[:-1]))
        cells = bits.view(np.float64)
        if 2 * len(starts) <= len(cells):  # each variable is then read once, and weighted by its count
            return dot(cells[starts], np.diff(starts, append=len(cells)).astype(np.float64))
    simpler = _simpler_total(cells)
    return single(current().add(RowSums(1, len(cells)), cells.copy())[0]) if simpler is None else simpler


def _simpler_total(cells: Array) -> Cell | None:
    """The sum in terms of the inputs of the step that made these cells, if that spares the step."""
    name, inputs = _elementwise_origin(cells)
    arrays = [part for part in inputs if isinstance(part, np.ndarray)]
    if name == "negative":
        return apply("negative", total(arrays[0]))
    if name == "square":
        return _sum_of_squares(arrays[0])
    if name in ("log_expit", "softplus"):  # softplus(x) is -log_expit(-x)
        logs = single(current().add(LogisticSum(len(cells), name == "log_expit"), arrays[0])[0])
        return logs if name == "log_expit" else apply("negative", logs)
    if name == "multiply" and len(arrays) == 2:
        return dot(*arrays)
    if name == "multiply":
        return apply(name, *[total(part) if isinstance(part, np.ndarray) else part for part in inputs])
    if name in ("add", "subtract") and len(arrays) == 1 and np.isfinite(arrays[0]).all():
        return _sum_of_shifted_data(name, inputs, arrays[0])
    if name in ("add", "subtract") and _are_summed_apart(inputs, len(cells)):
        count = float(len(cells))
        sums = [total(part) if isinstance(part, np.ndarray) else apply("multiply", part, count) for part in inputs]
        return apply(name, *sums)
    if name in ("impossible_if_negative", "impossible_unless_positive") and (ends := _extremes(inputs[0])):
        value = inputs[1]
        inside = total(value) if isinstance(value, np.ndarray) else apply("multiply", value, float(len(cells)))
        return apply(name, ends[0], apply(name, ends[1], inside))
    return None


def _extremes(cells: Cells) -> list[Cell]:
    """The least and the greatest entry, in either order, if these are data shifted and scaled by single numbers."""
    if not isinstance(cells, np.ndarray):
        return [cells, cells]
    if not has_variable(cells):
        return [float(cells.min()), float(cells.max())]
    name, inputs = _elementwise_origin(cells)
    if name not in ("add", "subtract", "multiply") or all(isinstance(part, np.ndarray) for part in inputs):
        return []
    return [apply(name, a, b) for a, b in zip(*map(_extremes, inputs), strict=False)]


def _sum_of_shifted_data(name: str, inputs: tuple[Cells, ...], data: Array) -> Cell:
    """The shift meets the data's mean before anything is added up, so data far from zero lose no digits."""
    mean = float(data.mean())
    first, second = (mean if isinstance(part, np.ndarray) else part for part in inputs)
    rounding = float((data - mean).sum()) * (-1 if name == "subtract" and inputs[1] is data else 1)
    return apply("add", apply("multiply", apply(name, first, second), float(len(data))), rounding)


def _are_summed_apart(terms: tuple[Cells, ...], count: int) -> bool:
    """Whether two terms are better summed each by itself, as when that spares the step that made one."""
    if any(_has_large_offset(term, count) for term in terms):
        return False
    arrays = [term for term in terms if isinstance(term, np.ndarray) and is_run(term)]
    names = [_elementwise_origin(cells)[0] for cells in arrays]
    return len(arrays) < 2 or not {"add", "subtract", "multiply", "square", "negative"}.isdisjoint(names)


def _has_large_offset(term: Cells, count: int, depth: int = OFFSET_DEPTH) -> bool:
    """Whether a term is, or was made by adding, constants so large that another may cancel most of their digits."""
    if isinstance(term, int):
        return False
    if isinstance(term, np.ndarray) and has_variable(term):
        name, inputs = _elementwise_origin(term) if depth else (None, ())
        is_sum = name in ("add", "subtract", "negative")
        return is_sum and any(_has_large_offset(part, count, depth - 1) for part in inputs)
    low, high = (term, term) if isinstance(term, float) else (float(term.min()), float(term.max()))
    size = max(-low, high)
    return not size < max(MAX_SEPARATE_SUM / count, MAX_SEPARATE_ENTRY) or 0 < MAX_SEPARATE_ENTRY * (high - low) < size


def _sum_of_squares(cells: Array) -> Cell:
    """For data less one variable, it needs only the data's mean, and their sum of squares about that."""
    factor, rest = _factored(cells)
    name, inputs = _elementwise_origin(rest)
    data = [part for part in inputs if isinstance(part, np.ndarray)]
    if name not in ("add", "subtract") or len(data) != 1 or not np.isfinite(data[0]).all():
        return dot(cells, cells)
    shift = next(part for part in inputs if not isinstance(part, np.ndarray))
    mean = float(data[0].mean())
    deviations, gap = data[0] - mean, apply(name, mean, shift)
    # The deviations sum to zero but for rounding, which matters where the mean is many times their size.
    slope = apply("add", apply("multiply", gap, float(len(cells))), 2 * float(deviations.sum()))
    squares = apply("add", apply("multiply", gap, slope), float(deviations @ deviations))
    return apply("multiply", squares, apply("square", factor))


def dot(a: Array, b: Array) -> Cell:
    """The dot product of flat cells. A factor that all entries of either share is taken out of it."""
    if len(a) <= FEW_ENTRIES:
        return total(broadcast("multiply", a, b))
    (a_factor, a), (b_factor, b) = _factored(a), _factored(b)
    if has_variable(a) or has_variable(b):
        product = single(current().add(Dot(len(a)), a.copy(), b.copy())[0])
    else:
        product = float(a @ b)
    return apply("multiply", apply("multiply", product, a_factor), b_factor)


def _factored(cells: Array) -> tuple[Cell, Array]:
    """A single factor, and the cells that it multiplies."""
    name, inputs = _elementwise_origin(cells)
    arrays = [part for part in inputs if isinstance(part, np.ndarray)]
    if name not in ("multiply", "negative") or len(arrays) != 1:
        return 1.0, cells
    outer = next((part for part in inputs if not isinstance(part, np.ndarray)), -1.0)
    inner, rest = _factored(arrays[0])
    return apply("multiply", outer, inner), rest


def _elementwise_origin(cells: Array) -> tuple[str | None, tuple[Cells, ...]]:
    operation, inputs = current().producer(cells) or (None, ())
    return (operation.name, inputs) if isinstance(operation, Elementwise) else (None, ())
