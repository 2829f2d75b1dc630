from fastlap._core.targets.target import Target
from fastlap._util.types import Array

class Bounded(Target):
    def __init__(self, inner: Target, lows: Array, highs: Array) -> None: ...
