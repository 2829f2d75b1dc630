from typing import Never

from typing_extensions import disjoint_base

@disjoint_base
class Stepper:
    def __init__(self, *none: Never) -> None: ...
