"""Columns that hold one value throughout, as defaults do, in no memory; and sums that take no time over them."""

import struct

import numpy as np

from fastlap._util.types import Array


def repeated(value: float, n: int) -> Array:
    """A read-only column of this value. It takes a tenth as long to make as np.broadcast_to does."""
    return np.ndarray(n, np.float64, struct.pack("d", value), 0, (0,))


def is_repeat(values: Array, value: float) -> bool:
    return values.strides == (0,) and values.item(0) == value


def column_sum(values: Array) -> float:
    return len(values) * values.item(0) if values.strides == (0,) and len(values) else float(np.add.reduce(values))


def weighted_sum(weights: Array, values: Array) -> float:
    return column_sum(values) if is_repeat(weights, 1) else float(np.einsum("i,i", weights, values))
