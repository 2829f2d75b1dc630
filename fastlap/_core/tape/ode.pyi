from typing_extensions import disjoint_base

from fastlap._core.tape.operation import Operation
from fastlap._core.tape.runge_kutta import RungeKutta
from fastlap._core.tape.stepper import Stepper
from fastlap._core.tape.switches import Switches
from fastlap._util.types import Array

@disjoint_base
class InitialValueProblem(Operation):
    def __init__(
        self,
        explicit: RungeKutta,
        implicit: Stepper,
        switches: Switches | None,
        output_count: int,
        *,
        tolerances: Array,
        implicit_tolerances: Array,
        first_step: float,
        max_step: float,
        step_limit: int,
        limit_is_per_output: bool,
        follows_library: bool,
    ) -> None: ...
