from typing_extensions import disjoint_base

from fastlap._core.mcmc.chain import Chain

@disjoint_base
class NoUTurn(Chain):
    max_depth: int
    max_halvings: int
