from collections.abc import Callable, Sequence
from typing import Any

from typing_extensions import disjoint_base

from fastlap._core.targets.target import Target
from fastlap._util.types import Array, Indices

@disjoint_base
class Callback(Target):
    def __init__(
        self,
        dim: int,
        *functions: Callable[[Array], Any],
        together: bool = False,
        on_exception: Callable[[Exception, Array, int], None] | None = None,
    ) -> None: ...

@disjoint_base
class Compiled(Callback):
    def __init__(
        self,
        dim: int,
        functions: Sequence[Callable[[Array], Any]],
        addresses: Sequence[int],
        arguments: Indices,
        owners: object,
        size: int,
        slots: Indices,
        *,
        together: bool = False,
        on_exception: Callable[[Exception, Array, int], None] | None = None,
    ) -> None: ...

class Remote(Callback):
    def __init__(
        self, dim: int, order: int, evaluate: Callable[[Array, int], Any], values: Callable[[Array], Array]
    ) -> None: ...

@disjoint_base
class Bridged(Target):
    def __init__(self, dim: int, value: int, gradient: int, model: int, owner: object, holds_gil: bool) -> None: ...
    def confine(self, lows: Array, highs: Array) -> None: ...

def constrained_by_stan(address: int, model: int, points: Array, size: int) -> Array: ...
