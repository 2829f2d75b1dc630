from typing_extensions import disjoint_base

from fastlap._core.tape.operation import Operation

@disjoint_base
class Cholesky(Operation):
    def __init__(self, n: int, by_columns: bool) -> None: ...

@disjoint_base
class TriangularSolve(Operation):
    def __init__(self, n: int, m: int, lower: bool, by_columns: bool) -> None: ...
