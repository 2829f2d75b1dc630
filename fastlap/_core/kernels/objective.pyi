from collections.abc import Callable, Iterable
from typing import Any

from typing_extensions import disjoint_base

from fastlap._core.targets.target import Target
from fastlap._util.types import Array

@disjoint_base
class Objective(Target):
    def __init__(
        self, functions: list[Callable[..., Any]], args: Iterable[Any], scale: float, start: Array, value: float
    ) -> None: ...
    @property
    def scale(self) -> float: ...
    @property
    def calls(self) -> list[int]: ...
