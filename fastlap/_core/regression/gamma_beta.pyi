from typing import Never

from typing_extensions import disjoint_base

from fastlap._core.regression.families import Family

class Gamma(Family):
    def __init__(self, *none: Never) -> None: ...

@disjoint_base
class Beta(Family):
    def __init__(self, information: bool) -> None: ...
