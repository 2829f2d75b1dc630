from collections.abc import Callable
from typing import Any

import numpy as np

from fastlap._util.types import Array

ADDRESSES: dict[str, int]
RESULTS: tuple[int, int, int]

def use_threads(function: Callable[[], int]) -> None: ...
def reads(dtype: np.dtype[Any]) -> bool: ...
def weighted_gram(X: object, w: object, most_columns: int) -> Array | None: ...
def log_partition(
    psi: object, v: object, weights: object, order: object, most_columns: int
) -> tuple[Any, ...] | None: ...
