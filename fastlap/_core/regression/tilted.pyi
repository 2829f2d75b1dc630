from typing_extensions import disjoint_base

from fastlap._core.regression.families import Family
from fastlap._core.rows.matrix import Matrix
from fastlap._util.types import Array, Indices

@disjoint_base
class RowTerms:
    def __init__(self, matrix: Matrix, family: Family) -> None: ...
    @property
    def matrix(self) -> Matrix: ...
    def at(self, parameters: Array, centres: Array, threads: int, rows: Indices | None = None) -> Array: ...
    def tilted(
        self, parameters: Array, centres: Array, sds: Array, slopes: Array, precisions: Array, threads: int
    ) -> Array: ...
