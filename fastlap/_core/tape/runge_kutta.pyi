from typing_extensions import disjoint_base

from fastlap._core.tape.inner import InnerFunction
from fastlap._core.tape.stepper import Stepper
from fastlap._util.types import Array

@disjoint_base
class RungeKutta(Stepper):
    def __init__(
        self,
        function: InnerFunction,
        a: Array,
        c: Array,
        errors: Array,
        dense: Array,
        alternates: bool,
        error_order: int,
    ) -> None: ...
