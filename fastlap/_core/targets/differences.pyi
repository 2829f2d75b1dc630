from typing_extensions import disjoint_base

from fastlap._core.targets.target import Target
from fastlap._util.types import Array

@disjoint_base
class Differenced(Target):
    def __init__(self, inner: Target, precision: float, short_steps: bool = False) -> None: ...
    @property
    def inner(self) -> Target: ...
    @property
    def precision(self) -> float: ...
    def scales(self, v: Array) -> Array: ...

@disjoint_base
class QuickGradient(Differenced):
    def __init__(self, inner: Target, precision: float, scales: Array) -> None: ...

@disjoint_base
class ValuesOnly(Target):
    def __init__(self, inner: Target) -> None: ...
