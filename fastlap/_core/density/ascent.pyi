from collections.abc import Callable

from typing_extensions import disjoint_base

from fastlap._util.types import Array

@disjoint_base
class Surface:
    size: int
    def ascend(self, start: Array) -> tuple[Array, float]: ...

@disjoint_base
class Callbacks(Surface):
    def __init__(self, size: int, value: Callable[[Array], float], keep: Callable[[], tuple[Array, Array]]) -> None: ...
