from fastlap._core.targets.target import Target
from fastlap._util.types import Array

class LogRadialTarget(Target):
    def __init__(self, inner: Target, axes: Array, powers: Array) -> None: ...
