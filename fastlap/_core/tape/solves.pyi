from typing_extensions import disjoint_base

from fastlap._core.tape.operation import Operation

@disjoint_base
class Factorisation(Operation):
    def __init__(self, n: int) -> None: ...

@disjoint_base
class Solve(Operation):
    def __init__(self, n: int, m: int, of_transpose: bool) -> None: ...

@disjoint_base
class LogDeterminant(Operation):
    def __init__(self, n: int) -> None: ...

@disjoint_base
class Inverse(Operation):
    def __init__(self, n: int) -> None: ...
    @property
    def n(self) -> int: ...

@disjoint_base
class AllFinite(Operation):
    def __init__(self, length: int) -> None: ...
