from collections.abc import Callable

from typing_extensions import disjoint_base

from fastlap._core.regression.families import Family
from fastlap._core.rows.cumulants import CumulantFunction
from fastlap._util.types import Array

@disjoint_base
class DifferencedFamily(CumulantFunction):
    def __init__(self, compile: Callable[[], Family], parameters: Array, unit: float, is_convex: bool) -> None: ...
