from fastlap._core.target import Target
from fastlap._types import Array

class Straightened(Target):
    def __init__(self, inner: Target, axes: Array, powers: Array) -> None: ...
