from typing import Any

from numpy.typing import NDArray
from typing_extensions import disjoint_base

from fastlap._core.mixed.design import Design
from fastlap._core.mixed.leaves import Leaves
from fastlap._core.mixed.surrogate import Surrogate
from fastlap._core.targets.target import Prior, Target
from fastlap._util.types import Array, Indices

@disjoint_base
class Transported(Target):
    def __init__(self, design: Design, surrogate: Surrogate, prior: Prior, parameters: Array) -> None: ...
    def complete(
        self,
        hs: Array,
        scores: Array,
        latent: Array,
        with_rows: bool = ...,
        leaves: Leaves | None = ...,
        seeds: NDArray[Any] | None = ...,
        drawn: Array | None = ...,
    ) -> Array: ...

@disjoint_base
class Placed(Target):
    def __init__(self, inner: Target, template: Array, positions: Indices, logged: int) -> None: ...
