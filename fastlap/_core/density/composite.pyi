from typing_extensions import disjoint_base

from fastlap._core.density.design import Design
from fastlap._util.types import Array

@disjoint_base
class TensorDesign(Design):
    def __init__(self, tables: list[Array], skipped: int) -> None: ...

@disjoint_base
class CombinedDesign(Design):
    def __init__(self, inner: Design, combinations: Array) -> None: ...
