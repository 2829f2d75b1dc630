from typing_extensions import disjoint_base

from fastlap._core.regression.families import Family

@disjoint_base
class ZeroInflated(Family): ...

class ZeroInflatedPoisson(ZeroInflated):
    def __init__(self, reweighted: bool = ...) -> None: ...

@disjoint_base
class ZeroInflatedNegativeBinomial(ZeroInflated):
    def __init__(self, plain: Family, reweighted: bool = ...) -> None: ...
