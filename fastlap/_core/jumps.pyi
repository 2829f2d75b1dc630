from fastlap._types import Array

class Jumps:
    def __init__(self, centres: Array, factors: Array) -> None: ...
