from fastlap._core.target import Target
from fastlap._types import Array

class Bounded(Target):
    def __init__(self, inner: Target, lows: Array, highs: Array) -> None: ...
