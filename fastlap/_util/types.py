"""Type aliases shared by the package."""

from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.floating[Any]]  # always float64, which NumPy's stubs often cannot tell
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
Seed: TypeAlias = "int | np.random.Generator | np.random.BitGenerator | np.random.SeedSequence | None"
# Data in pieces of bounded size: values, and their weights unless all are one.
Chunks: TypeAlias = Iterable[tuple[Array, Array | None]]


class SimpleMap(NamedTuple):
    """x to f((x - centre) scale) slope + shift, where f is asinh if it is `curved`, and otherwise nothing."""

    centre: float
    scale: float
    slope: float
    shift: float
    curved: bool
