from typing import Any

from numpy.typing import NDArray
from typing_extensions import disjoint_base

from fastlap._util.types import Array, Indices

ROWS_PER_BLOCK: int

def empty_blocks(n: int, columns: int) -> Array: ...
def fold(symmetric: Array) -> Array: ...
def pack(
    source: Array,
    shift: Array,
    weights: Array,
    blocks: Array,
    first_column: int | None,
    extras: dict[int, Array],
    threads: int,
) -> Array: ...

@disjoint_base
class Matrix:
    work_size: int
    n: int
    p: int
    others: int
    blocks: int
    entries: float
    packed: Array | None
    def __init__(self, blocks: Array, n: int, p: int) -> None: ...
    def read(self, first: int, last: int) -> Array: ...

@disjoint_base
class InPlace(Matrix):
    def __init__(self, others: Array, source: Array, shift: Array, added: int) -> None: ...

@disjoint_base
class Recoded(Matrix):
    def __init__(self, base: Matrix, replaced: Indices, combinations: Array) -> None: ...

@disjoint_base
class Sparse(Matrix):
    parts: tuple[Array, Array, NDArray[Any], Indices]
    def __init__(self, others: Array, values: Array, indices: NDArray[Any], starts: Indices, p: int) -> None: ...
