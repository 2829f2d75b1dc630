from typing import Any

from typing_extensions import disjoint_base

from fastlap._util.types import Array

@disjoint_base
class Target:
    dim: int
    order: int
    work_size: int
    def __call__(self, v: Array, order: int) -> tuple[Any, ...]: ...
    def values(self, rows: Array) -> Array: ...

@disjoint_base
class Prior:
    dim: int
    work_size: int
    def __call__(self, v: Array) -> tuple[float, Array, Array]: ...
    def precision(self, v: Array) -> Array: ...

@disjoint_base
class Penalised(Target):
    def __init__(self, likelihood: Target, prior: Prior) -> None: ...
