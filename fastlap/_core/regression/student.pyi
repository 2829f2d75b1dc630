from typing_extensions import disjoint_base

from fastlap._core.regression.families import Family

@disjoint_base
class StudentT(Family):
    def __init__(self, least_df: float, reweighted: bool = ...) -> None: ...
