from typing import Never

from typing_extensions import disjoint_base

from fastlap._util.types import Array

@disjoint_base
class Family:
    columns: int
    parameter_count: int
    parameter_order: int
    def values(self, eta: Array, data: Array, parameters: Array, order: int = ...) -> Array: ...

class Gaussian(Family):
    def __init__(self, *none: Never) -> None: ...

class Poisson(Family):
    def __init__(self, *none: Never) -> None: ...

@disjoint_base
class NegativeBinomial(Family):
    def __init__(self, counts: Array, frequencies: Array) -> None: ...

class Logit(Family):
    def __init__(self, *none: Never) -> None: ...

class Robit(Family):
    def __init__(self, *none: Never) -> None: ...

@disjoint_base
class Probit(Family):
    def __init__(self, series: Array, parameter_count: int = ...) -> None: ...
