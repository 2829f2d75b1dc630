from fastlap._util.types import Array, Indices, Mask

BLOCK: int

class Design:
    nodes: int
    dim: int
    work_size: int

class DenseDesign(Design):
    def __init__(self, psi: Array) -> None: ...

class BandedDesign(Design):
    def __init__(self, values: Array, offsets: Indices, dim: int) -> None: ...

class TrigonometricDesign(Design):
    occupied: Mask
    def __init__(self, dim: int, with_sines: bool, count: int, phase: float) -> None: ...

def circle_shape(count: int, frequencies: int) -> tuple[int, int]: ...
