from typing_extensions import disjoint_base

@disjoint_base
class SpecialUfunc:
    def __init__(self, name: str) -> None: ...
