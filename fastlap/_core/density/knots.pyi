from collections.abc import Callable

from typing_extensions import disjoint_base

from fastlap._util.types import Array, Mask

@disjoint_base
class Halving:
    def __init__(
        self, bins: float, least_at: Callable[[Array], Array] | None, tied_places: Array, least_at_ties: Array
    ) -> None: ...
    def halved(self, breaks: Array, wanted: Mask) -> Array: ...

def too_wide(breaks: Array, periodic: bool, slack: float) -> Mask: ...
def deviant_stretches(
    places: Array, observed_below: Array, expected_below: Array, least_count: float, evidence: float
) -> Array: ...
