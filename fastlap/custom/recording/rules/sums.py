"""NumPy's reductions."""

from typing import Any

import numpy as np

from fastlap._core.tape.sums import RunningSums
from fastlap.custom.recording.reductions import Axis, reduce
from fastlap.custom.recording.traced import as_array, cells_of, from_cells, record, rule


@rule(np.sum)
def total(a: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    return from_cells(reduce("add", cells_of(a), axis, keepdims))


@rule(np.max)
def greatest(a: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    return from_cells(reduce("maximum", cells_of(a), axis, keepdims))


@rule(np.any)
def any_true(a: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    return total(as_array(a) != 0, axis, keepdims=keepdims) > 0


@rule(np.all)
def all_true(a: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    return total(as_array(a) == 0, axis, keepdims=keepdims) == 0


@rule(np.cumsum)
def cumsum(a: Any, axis: int | None = None) -> Any:
    cells = cells_of(a).ravel() if axis is None else cells_of(a)
    rows = np.moveaxis(cells, axis or 0, -1)
    sums = cells_of(record(RunningSums(rows.size // rows.shape[-1], rows.shape[-1]), rows))
    return from_cells(np.moveaxis(sums.reshape(rows.shape), -1, axis or 0).copy())
