from typing import Never

from fastlap._core.regression.families import Family

class StudentRows(Family):
    def __init__(self, *none: Never) -> None: ...
