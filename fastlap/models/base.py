"""What the algorithms may ask of any model."""

import math
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastlap import _checks
from fastlap._core.target import Target
from fastlap._types import Array
from fastlap.priors import GaussianForm, Prior


class Model(ABC):
    """A log posterior on R^dim, whose coordinates are called `names`."""

    names: list[str]
    prior: Prior
    prior_form: GaussianForm
    log_constant: float  # logp minus the target's value, kept apart so that it costs the target no precision

    @property
    def dim(self) -> int:
        return len(self.names)

    @property
    @abstractmethod
    def target(self) -> Target:
        """The compiled log posterior."""

    @property
    @abstractmethod
    def start(self) -> Array:
        """Where to begin the search for the mode."""

    def refined(self, points: Array) -> Self:
        """A model whose target is accurate at these points. That is this one, unless it approximates something."""
        return self

    def derived(self, points: Array) -> Any:
        """Yield, one at a time, further quantities at these points that `fit` must get as right as the coordinates."""
        return ()

    def logp(self, v: ArrayLike) -> float:
        """The log-likelihood plus the log prior, with all their constants."""
        value = self._evaluate(v, 0)
        return value + self.log_constant if math.isfinite(value) else -np.inf

    def grad(self, v: ArrayLike) -> Array:
        return self._evaluate(v, 1)

    def hessian(self, v: ArrayLike) -> Array:
        """Of logp, so negative definite at a mode."""
        return self._evaluate(v, 2)

    def _evaluate(self, v: ArrayLike, order: int) -> Any:
        return self.target(_checks.finite_array("v", v, (self.dim,)), order)[order]
