from collections.abc import Callable

from typing_extensions import disjoint_base

from fastlap._util.types import Array

@disjoint_base
class Surface:
    @property
    def size(self) -> int: ...
    def ascend(self, start: Array) -> tuple[Array, float]: ...

@disjoint_base
class PythonSurface(Surface):
    def __init__(
        self, size: int, evaluate: Callable[[Array], float], accept: Callable[[], tuple[Array, Array]]
    ) -> None: ...
