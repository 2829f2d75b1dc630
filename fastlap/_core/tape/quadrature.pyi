from typing_extensions import disjoint_base

from fastlap._core.tape.inner import InnerFunction
from fastlap._core.tape.operation import Operation
from fastlap._core.tape.switches import Switches
from fastlap._util.types import Array

@disjoint_base
class Quadrature(Operation):
    def __init__(
        self,
        function: InnerFunction,
        switches: Switches | None,
        rule: Array,
        absolute_tolerance: float,
        relative_tolerance: float,
    ) -> None: ...
