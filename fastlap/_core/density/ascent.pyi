from collections.abc import Callable

from fastlap._util.types import Array

class Surface:
    size: int
    def ascend(self, start: Array) -> tuple[Array, float]: ...

class Callbacks(Surface):
    def __init__(self, size: int, value: Callable[[Array], float], keep: Callable[[], tuple[Array, Array]]) -> None: ...
