from collections.abc import Callable, Sequence

from typing_extensions import disjoint_base

from fastlap._core.tape.program import Program
from fastlap._core.targets.target import Target
from fastlap._util.types import Array

MAX_PATHS: int

@disjoint_base
class Paths:
    @property
    def programs(self) -> list[Program]: ...
    def add(self, program: Program) -> None: ...

@disjoint_base
class Replay(Target):
    def __init__(
        self,
        paths: Paths,
        explore: Callable[[Array], float | None],
        hand_over: Callable[[Array, int], float],
        fixed: Sequence[float],
        threads: int,
    ) -> None: ...
