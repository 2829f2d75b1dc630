from fastlap._core.target import Prior
from fastlap._types import Array

class GaussianPrior(Prior):
    def __init__(self, mean: Array, scales: Array, order: int, rows: Array, precision: Array) -> None: ...
