from typing_extensions import disjoint_base

from fastlap._core.tape.operation import Operation

@disjoint_base
class Recurrence(Operation):
    def __init__(self, rows: int, columns: int, order: int) -> None: ...
