from typing_extensions import disjoint_base

from fastlap._core.tape.operation import Operation

NEGLIGIBLE_EIGENVALUE: float

@disjoint_base
class SymmetricEigen(Operation):
    def __init__(self, n: int) -> None: ...

@disjoint_base
class Definiteness(Operation):
    def __init__(self, n: int, by_columns: bool) -> None: ...

@disjoint_base
class MatrixExponential(Operation):
    def __init__(self, n: int) -> None: ...
