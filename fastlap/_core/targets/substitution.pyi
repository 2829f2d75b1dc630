from typing_extensions import disjoint_base

from fastlap._core.targets.target import Target
from fastlap._util.types import Array

@disjoint_base
class Substitution(Target):
    @property
    def inner(self) -> Target: ...
    def moved(self, rows: Array) -> tuple[Array, Array]: ...
