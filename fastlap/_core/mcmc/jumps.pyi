from typing_extensions import disjoint_base

from fastlap._util.types import Array

@disjoint_base
class Jumps:
    def __init__(self, centres: Array, factors: Array) -> None: ...
