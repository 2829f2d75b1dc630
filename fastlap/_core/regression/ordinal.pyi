from typing_extensions import disjoint_base

from fastlap._core.regression.families import Family

MOST_CATEGORIES: int

@disjoint_base
class Ordinal(Family):
    def __init__(self, link: Family, categories: int) -> None: ...
