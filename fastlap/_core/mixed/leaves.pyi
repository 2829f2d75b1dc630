from typing_extensions import disjoint_base

from fastlap._core.mixed.design import Design
from fastlap._core.mixed.surrogate import Surrogate
from fastlap._util.types import Array, Indices

@disjoint_base
class Leaves:
    levels: int
    width: int
    nodes: int
    work_size: int
    def __init__(
        self,
        design: Design,
        surrogate: Surrogate,
        levels: int,
        nodes: int,
        generators: Indices,
        scores: Array,
        log_weights: Array,
    ) -> None: ...
