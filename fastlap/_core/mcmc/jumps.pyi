from fastlap._util.types import Array

class Jumps:
    def __init__(self, centres: Array, factors: Array) -> None: ...
