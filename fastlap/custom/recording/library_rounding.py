"""How much a library's own formulas lose to rounding, where the record's are more accurate.

SciPy takes log(1 - p) from a p that has been rounded to nearly one, and subtracts the huge log factorials of counts.
A record that differs from Python by no more than that is not at fault. The rules say what is lost only when asked.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from fastlap.custom.recording.tape import current
from fastlap.custom.recording.traced import cells_of

# The error of each large term, relative to its size. A formula has several such terms, and each is off by a few units.
RELATIVE_ERROR = 4 * float(np.finfo(np.float64).eps)

_sizes: ContextVar[list[float] | None] = ContextVar("sizes of rounded terms", default=None)


def note_rounded_terms(sizes_of: Callable[..., Any], *arguments: Any) -> None:
    """Say that the library's result has the rounding error of terms of the sizes `sizes_of(*plain arguments)`."""
    sizes = _sizes.get()
    if sizes is not None:
        arrays = [cells_of(argument) for argument in arguments]
        numbers = [current().value_of(cells.flatten()).reshape(cells.shape) for cells in arrays]
        sizes.append(float(np.nansum(np.abs(sizes_of(*numbers)))))


def library_rounding(recording: Callable[[], Any]) -> float:
    """Run a recording, and bound the error that such formulas put into the function's value at its point."""
    sizes: list[float] = []
    token = _sizes.set(sizes)
    try:
        recording()
    finally:
        _sizes.reset(token)
    return RELATIVE_ERROR * sum(sizes)
