from typing import Any

from numpy.typing import NDArray
from typing_extensions import disjoint_base

from fastlap._util.types import Indices

@disjoint_base
class Pattern:
    size: int
    sparse: int
    tail: int
    border: int
    entries: int
    work_size: int
    multiplications: float
    def __init__(self, size: int, border: int, starts: Indices, indices: NDArray[Any]) -> None: ...
