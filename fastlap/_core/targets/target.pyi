from typing import Any

from fastlap._util.types import Array

class Target:
    dim: int
    order: int
    work_size: int
    def __call__(self, v: Array, order: int) -> tuple[Any, ...]: ...
    def values(self, rows: Array) -> Array: ...

class Prior:
    dim: int
    work_size: int
    def __call__(self, v: Array) -> tuple[float, Array, Array]: ...
    def precision(self, v: Array) -> Array: ...

class Penalised(Target):
    def __init__(self, likelihood: Target, prior: Prior) -> None: ...
