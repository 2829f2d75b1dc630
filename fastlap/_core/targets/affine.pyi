from typing import Any

from typing_extensions import disjoint_base

from fastlap._core.targets.substitution import Substitution
from fastlap._core.targets.target import Target
from fastlap._util.types import Array, Indices

@disjoint_base
class Linear(Substitution):
    def __init__(self, inner: Target, centre: Array, shape: tuple[int, int]) -> None: ...

@disjoint_base
class Affine(Linear):
    def __init__(self, inner: Target, centre: Array, axes: Array) -> None: ...

@disjoint_base
class SparseAffine(Linear):
    def __init__(self, inner: Target, centre: Array, axes: Any) -> None: ...

@disjoint_base
class Slice(Linear):
    def __init__(self, inner: Target, point: Array, free: Indices) -> None: ...
