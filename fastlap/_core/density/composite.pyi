from fastlap._core.density.design import Design
from fastlap._util.types import Array

class TensorDesign(Design):
    def __init__(self, tables: list[Array], skipped: int) -> None: ...

class CombinedDesign(Design):
    def __init__(self, inner: Design, combinations: Array) -> None: ...
