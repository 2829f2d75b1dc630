import numpy as np
from typing_extensions import disjoint_base

from fastlap._core.mcmc.jumps import Jumps
from fastlap._core.mcmc.roots import Root
from fastlap._core.targets.target import Target
from fastlap._util.types import Array

TRACE_COLUMNS: int

@disjoint_base
class Chain:
    order: int
    step_size: float
    acceptance_sum: float
    transitions: int
    evaluations: int
    divergences: int
    undefined: int
    target_acceptance: float
    independent_coordinates: int
    jumps: Jumps | None
    def __init__(
        self, target: Target, centre: Array, factor: Root | Array, bit_generator: np.random.BitGenerator
    ) -> None: ...
    def move_to(self, z: Array) -> float: ...
    def stop(self) -> None: ...
    def run(self, draws: Array, thin: int = 1, adapt: bool = False, trace: Array | None = None) -> None: ...
