from typing import Any

from numpy.typing import NDArray
from typing_extensions import disjoint_base

from fastlap._core.mixed.pattern import Pattern
from fastlap._core.regression.families import Family
from fastlap._core.rows.matrix import Matrix
from fastlap._util.types import Array

@disjoint_base
class Design:
    pattern: Pattern
    dense: Matrix
    family: Family
    width: int
    work_size: int
    def __init__(
        self, pattern: Pattern, dense: Matrix, columns: NDArray[Any], values: Array, family: Family
    ) -> None: ...
    def times(self, x: Array, out: Array, first: int, last: int) -> None: ...
    def transposed_times(self, weights: Array, first: int, last: int) -> Array: ...
    def gram(self, weights: Array, first: int, last: int) -> Array: ...
    def quadratic_forms(self, matrix: Array, out: Array, first: int, last: int) -> None: ...
    def expect(
        self, means: Array, sds: Array, rule: Array, parameters: Array, order: int, out: Array, first: int, last: int
    ) -> Array: ...
    def dispersion_terms(self, log_dispersion: float) -> tuple[float, float, float]: ...
    def require(self, fits: bool, length: int, first: int, last: int) -> None: ...
