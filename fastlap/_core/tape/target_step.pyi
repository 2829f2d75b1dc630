from typing_extensions import disjoint_base

from fastlap._core.tape.operation import Operation
from fastlap._core.targets.target import Target

@disjoint_base
class TargetStep(Operation):
    def __init__(self, target: Target, order: int, nanoseconds: float) -> None: ...
