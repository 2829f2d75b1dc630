from typing_extensions import disjoint_base

from fastlap._core.tape.inner import InnerFunction

@disjoint_base
class Switches:
    def __init__(self, function: InnerFunction, tests: InnerFunction, timed_count: int) -> None: ...
