"""Linear filters and convolutions of scipy.signal."""

from typing import Any

import numpy as np
import scipy.signal

from fastlap._core.tape.recurrence import Recurrence
from fastlap.custom.recording.rules import series
from fastlap.custom.recording.tape import Unsupported
from fastlap.custom.recording.traced import as_array, call, record, rule


@rule(scipy.signal.lfilter)
def lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    """a[0] y[t] + a[1] y[t - 1] + ... = b[0] x[t] + b[1] x[t - 1] + ..., to which the state zi adds its entry t."""
    b, a = np.atleast_1d(as_array(b)), np.atleast_1d(as_array(a))
    b, feedback = b / a[0], a[1:] / a[0]
    rows = call(np.moveaxis, as_array(x), axis, -1)
    length, order = rows.shape[-1], max(len(a), len(b)) - 1
    driven = _padded(series.full_convolution(rows, b), length + order)
    if zi is not None:
        driven[..., :order] += call(np.moveaxis, as_array(zi), axis, -1)
    y = driven[..., :length]
    if len(feedback):
        y = record(Recurrence(rows.size // length, length, len(feedback)), y, feedback).reshape(rows.shape)
    if zi is None:
        return np.moveaxis(y, -1, axis)
    # The final state is what the inputs and outputs so far add to those that would follow.
    recent = y[..., max(length - order, 0) :]
    fed_back = series.full_convolution(recent, np.append(0.0, feedback))[..., recent.shape[-1] :]
    return np.moveaxis(y, -1, axis), np.moveaxis(driven[..., length:] - _padded(fed_back, order), -1, axis)


def _padded(rows: Any, length: int) -> Any:
    return np.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, length - rows.shape[-1])])


@rule(scipy.signal.convolve, scipy.signal.fftconvolve)
def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    first, second = as_array(in1), as_array(in2)
    if first.ndim != 1:
        raise Unsupported("a convolution can be recorded only in one dimension. Write it as products of matrices.")
    if mode != "same":
        return series.convolve(first, second, mode)
    start = (len(second) - 1) // 2
    return series.convolve(first, second)[start : start + len(first)]
