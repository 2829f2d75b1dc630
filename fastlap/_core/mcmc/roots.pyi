from typing_extensions import disjoint_base

from fastlap._util.types import Array, Indices

@disjoint_base
class Root:
    @property
    def dim(self) -> int: ...

@disjoint_base
class TriangularRoot(Root):
    def __init__(self, factor: Array) -> None: ...

@disjoint_base
class LowRankRoot(Root):
    def __init__(self, scales: Array, axes: Array, stretches: Array) -> None: ...

@disjoint_base
class EnvelopeRoot(Root):
    def __init__(self, factor: Array, order: Indices) -> None: ...
