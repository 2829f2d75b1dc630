from typing_extensions import disjoint_base

from fastlap._core.tape.operation import Operation

@disjoint_base
class Take(Operation):
    def __init__(self, length: int, size: int) -> None: ...

@disjoint_base
class SearchSorted(Operation):
    def __init__(self, length: int, size: int, right: bool) -> None: ...

@disjoint_base
class ArgSort(Operation):
    def __init__(self, rows: int, columns: int) -> None: ...
