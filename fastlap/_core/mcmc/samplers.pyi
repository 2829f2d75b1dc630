from typing_extensions import disjoint_base

from fastlap._core.mcmc.chain import Chain
from fastlap._util.types import Array

class RandomWalk(Chain): ...
class Langevin(Chain): ...

@disjoint_base
class SplitHamiltonian(Chain):
    refits: bool
    @property
    def gaussian(self) -> tuple[Array, Array]: ...
