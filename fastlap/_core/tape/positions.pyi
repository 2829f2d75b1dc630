from fastlap._core.tape.operation import Operation

class Take(Operation):
    def __init__(self, length: int, size: int) -> None: ...

class SearchSorted(Operation):
    def __init__(self, length: int, size: int, right: bool) -> None: ...

class ArgSort(Operation):
    def __init__(self, rows: int, columns: int) -> None: ...
