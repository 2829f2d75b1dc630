from typing_extensions import disjoint_base

from fastlap._core.rows.matrix import Matrix
from fastlap._util.types import Array

@disjoint_base
class Columns(Matrix):
    def __init__(self, vectors: list[Array], n: int, added: int) -> None: ...

def linear_moments(matrix: Matrix, coefficients: Array, kept: int, first: int, last: int) -> Array: ...
