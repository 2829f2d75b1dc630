from typing_extensions import disjoint_base

from fastlap._core.tape.operation import Operation

@disjoint_base
class LogisticSum(Operation):
    def __init__(self, length: int, successes: bool) -> None: ...
    @property
    def successes(self) -> bool: ...
