"""One of a family's own parameters, its prior, and the map to the scale on which the compiled half takes it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastlap._util.types import Array


class ParameterPrior(NamedTuple):
    """The log density log_constant + a v - b e^v - c log(1 + e^v) of an unconstrained v, with its Jacobian."""

    a: float = 0.0
    b: float = 0.0
    c: float = 0.0
    log_constant: float = 0.0
    note: str = ""  # for a printout

    @classmethod
    def exponential(cls, name: str, mean: float) -> "ParameterPrior":
        """For a positive parameter, of which v is the log."""
        return cls(1, 1 / mean, 0, -math.log(mean), f"Prior on {name}: exponential with mean {mean:.4g}")


class Parameter(NamedTuple):
    """It lies between `low` and `high`, and has an upper bound only if it has a lower one too."""

    name: str
    value: float | None = None  # if it is known
    low: float = -math.inf
    high: float = math.inf
    prior: ParameterPrior = ParameterPrior()  # a dispersion's depends on the data, and is not given here

    @np.errstate(divide="ignore")
    def unconstrain(self, x: Any) -> Any:
        """x itself, log(x - low), or the logit of its place between the bounds."""
        if self.low == -math.inf:
            return x
        return np.log(x - self.low) - (np.log(self.high - x) if self.high < math.inf else 0)


def prior_terms(priors: Sequence[ParameterPrior]) -> Array:
    """The a, b and c of each as a row, as the compiled prior of a regression takes them."""
    return np.array([prior[:3] for prior in priors], dtype=np.float64).reshape(-1, 3)
