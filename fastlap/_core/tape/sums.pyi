from typing_extensions import disjoint_base

from fastlap._core.tape.operation import Operation

@disjoint_base
class RowSums(Operation):
    def __init__(self, rows: int, columns: int) -> None: ...

@disjoint_base
class ColumnSums(Operation):
    def __init__(self, rows: int, columns: int) -> None: ...

@disjoint_base
class Dot(Operation):
    def __init__(self, length: int) -> None: ...

@disjoint_base
class RunningSums(Operation):
    def __init__(self, rows: int, columns: int) -> None: ...
