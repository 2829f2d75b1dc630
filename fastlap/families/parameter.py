"""One of a family's own parameters, and the map to the scale on which the compiled half takes it."""

import math
from typing import Any, NamedTuple

import numpy as np


class Parameter(NamedTuple):
    """It lies between `low` and `high`, and has an upper bound only if it has a lower one too."""

    name: str
    value: float | None = None  # if it is known
    low: float = -math.inf
    high: float = math.inf

    @np.errstate(divide="ignore")
    def unconstrain(self, x: Any) -> Any:
        """x itself, log(x - low), or the logit of its place between the bounds."""
        if self.low == -math.inf:
            return x
        return np.log(x - self.low) - (np.log(self.high - x) if self.high < math.inf else 0)
