"""Type aliases shared by the package."""

from collections.abc import Iterable
from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.floating[Any]]  # always float64, which NumPy's stubs often cannot tell
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
Seed: TypeAlias = "int | np.random.Generator | np.random.BitGenerator | np.random.SeedSequence | None"
# Data in pieces of bounded size: values, and their weights unless all are one.
Chunks: TypeAlias = Iterable[tuple[Array, Array | None]]


class Curve(IntEnum):
    """An odd, rising function, as simd.h numbers them.

    OCTAVES equals log2(1 + t) where that is whole, and is straight in between.
    """

    STRAIGHT = 0
    ASINH = 1
    OCTAVES = 2


class SimpleMap(NamedTuple):
    """x to curve((x - centre) scale) slope + shift."""

    centre: float
    scale: float
    slope: float
    shift: float
    curve: Curve
