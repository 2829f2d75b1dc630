"""The linear filters of scipy.ndimage, as convolutions of a padded array."""

from typing import Any

import numpy as np
from scipy import ndimage

from fastlap.custom.recording.rules.series import full_convolution
from fastlap.custom.recording.tape import Unsupported
from fastlap.custom.recording.traced import as_array, call, example_of, rule

# NumPy's names for the ways to go on beyond an edge.
_PADDINGS = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge", "wrap": "wrap", "constant": "constant"}


def _weighted_windows(array: Any, weights: Any, before: int, axis: int, mode: str, cval: float) -> Any:
    """Each entry becomes the weighted sum of a window that starts this many entries `before` it."""
    rows, taps = call(np.moveaxis, as_array(array), axis, -1), len(weights)
    widths = [(0, 0)] * (rows.ndim - 1) + [(before, taps - 1 - before)]
    padded = call(np.pad, rows, widths, _PADDINGS[mode], **{"constant_values": cval} if mode == "constant" else {})
    return np.moveaxis(full_convolution(padded, weights[::-1])[..., taps - 1 : taps - 1 + rows.shape[-1]], -1, axis)


def _floats(input: Any) -> Any:
    if np.asarray(example_of(input)).dtype.kind != "f":
        raise Unsupported("scipy.ndimage rounds its result to the integers that it is given. Convert them to floats.")
    return input


@rule(ndimage.correlate1d)
def correlate(input: Any, weights: Any, axis: int = -1, *, mode: str = "reflect", cval: float = 0.0) -> Any:
    return _weighted_windows(_floats(input), as_array(weights), len(weights) // 2, axis, mode, cval)


@rule(ndimage.convolve1d)
def convolve(input: Any, weights: Any, axis: int = -1, *, mode: str = "reflect", cval: float = 0.0) -> Any:
    return _weighted_windows(_floats(input), as_array(weights)[::-1], (len(weights) - 1) // 2, axis, mode, cval)


@rule(ndimage.uniform_filter1d)
def moving_mean(input: Any, size: int, axis: int = -1, *, mode: str = "reflect", cval: float = 0.0) -> Any:
    return correlate(input, np.full(int(size), 1 / int(size)), axis, mode=mode, cval=cval)


@rule(ndimage.gaussian_filter1d)
def gaussian(
    input: Any, sigma: Any, axis: int = -1, *, mode: str = "reflect", cval: float = 0.0, truncate: float = 4.0
) -> Any:
    """The radius of the window is a branch."""
    radius = int(truncate * sigma + 0.5)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return correlate(input, weights / np.sum(weights), axis, mode=mode, cval=cval)


@rule(ndimage.gaussian_filter)
def gaussian_on_all_axes(input: Any, sigma: Any, **options: Any) -> Any:
    result = as_array(_floats(input))
    for axis, width in enumerate(np.broadcast_to(as_array(sigma), result.ndim)):
        result = gaussian(result, width, axis, **options) if width > 0 else result.copy()
    return result
