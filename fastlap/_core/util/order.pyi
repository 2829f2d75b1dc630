from collections.abc import Callable, Sequence

from fastlap._util.types import Array

def quantiles(rows: Array, probabilities: Sequence[float], weights: Array | None = None) -> Array: ...
def quantile_errors(
    values: Array, probabilities: Sequence[float], spread_below: Callable[[float, float], float]
) -> list[float]: ...
def weighted_errors(
    quantities: Array, weights: Array, tail: float, added_variance: float, farthest: Array
) -> Array: ...
