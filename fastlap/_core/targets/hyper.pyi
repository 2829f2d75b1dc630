from typing_extensions import disjoint_base

from fastlap._core.targets.target import Prior, Target
from fastlap._util.types import Array

@disjoint_base
class Extended(Target):
    def __init__(self, inner: Target, dim: int, logged: bool = ...) -> None: ...

@disjoint_base
class LastDifferenced(Target):
    def __init__(self, inner: Target, floors: Array) -> None: ...

@disjoint_base
class EmbeddedPrior(Prior):
    def __init__(
        self, prior: Prior, dim: int, first: int = ..., index: int = ..., power: float = ..., rank: float = ...
    ) -> None: ...
