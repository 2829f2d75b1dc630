from typing import Never

from typing_extensions import disjoint_base

from fastlap._core.regression.families import Family

@disjoint_base
class Transform: ...

@disjoint_base
class LogOfPower(Transform):
    def __init__(self, power: float) -> None: ...

class Exponential(Transform): ...

class LogitOfIdentity(Transform):
    def __init__(self, *none: Never) -> None: ...

class LogitOfLog(Transform):
    def __init__(self, *none: Never) -> None: ...

class LogitOfCloglog(Transform): ...
class LogitOfProbit(Transform): ...

@disjoint_base
class Linked(Family):
    def __init__(
        self,
        family: Family,
        transform: Transform,
        counted: int,
        information: bool,
        concave: bool,
        barrier: float,
        margin: float,
    ) -> None: ...
