from fastlap._core.targets.target import Target
from fastlap._util.types import Array

def gradients_at(target: Target, rows: Array) -> Array: ...
