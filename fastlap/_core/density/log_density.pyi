from typing_extensions import disjoint_base

from fastlap._core.density.design import Design
from fastlap._core.targets.target import Target
from fastlap._util.types import Array, Indices, Mask

@disjoint_base
class Partition(Target):
    design: Design
    weights: Array
    def __init__(self, design: Design, weights: Array) -> None: ...
    def at_rows(self, points: Array, order: int) -> tuple[Array, ...]: ...
    def mirrored(self, centre: Array, offsets: Array, threads: int) -> Array: ...

@disjoint_base
class PointLikelihood(Target):
    def __init__(self, partition: Partition, statistics: Array, total: float) -> None: ...
    def mirrored(self, centre: Array, offsets: Array, points: Array, threads: int) -> tuple[Array, Array]: ...

@disjoint_base
class CellLikelihood(Target):
    def __init__(
        self,
        partition: Partition,
        firsts: Indices,
        lengths: Indices,
        nested: Mask,
        counts: Array,
        statistics: Array,
        exact: float,
    ) -> None: ...
    def mirrored(self, centre: Array, offsets: Array, points: Array, threads: int) -> tuple[Array, Array]: ...
