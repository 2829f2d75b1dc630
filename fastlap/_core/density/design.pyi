from typing_extensions import disjoint_base

from fastlap._util.types import Array, Indices, Mask

BLOCK: int

@disjoint_base
class Design:
    nodes: int
    dim: int
    work_size: int

@disjoint_base
class DenseDesign(Design):
    table: Array
    def __init__(self, psi: Array) -> None: ...

@disjoint_base
class BandedDesign(Design):
    def __init__(self, values: Array, offsets: Indices, dim: int) -> None: ...

@disjoint_base
class TrigonometricDesign(Design):
    occupied: Mask
    def __init__(self, dim: int, with_sines: bool, count: int, phase: float) -> None: ...

def circle_shape(count: int, frequencies: int) -> tuple[int, int]: ...
