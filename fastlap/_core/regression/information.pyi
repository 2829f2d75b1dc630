from typing_extensions import disjoint_base

from fastlap._core.regression.families import Family
from fastlap._core.rows.matrix import Matrix
from fastlap._util.types import Array

@disjoint_base
class ObservationCounts(Family):
    def __init__(self, columns: int, counted: int) -> None: ...

@disjoint_base
class ExpectedInformation(Family):
    def __init__(self, family: Family) -> None: ...

def information(
    matrix: Matrix, family: Family, parameters: Array, point: Array, threads: int, every: int = ..., single: bool = ...
) -> tuple[Array, Array, Array, float]: ...
def pseudo_observations(
    matrix: Matrix,
    family: Family,
    parameters: Array,
    point: Array,
    cov: Array,
    level: float,
    least_sd: float,
    most_sds: float,
    threads: int,
    single: bool = ...,
) -> Array: ...
