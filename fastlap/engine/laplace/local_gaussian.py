"""One lump of a posterior's mass, as a Gaussian."""

import math

import numpy as np

from fastlap._core.targets.differences import Differenced
from fastlap._util.linalg import conditional_sds, lower_inverse
from fastlap._util.types import Array
from fastlap.engine.model.contract import Model
from fastlap.engine.results.laplace import Laplace


class Mode:
    """A local maximum on the internal scale, with a Gaussian that fits it: Laplace's, unless it has none."""

    rough = False  # at a kink or an edge, where no Gaussian fits well

    def __init__(self, centre: Array, factor: Array, value: float, laplace: Laplace | None = None) -> None:
        self.centre, self.factor, self.value, self.laplace = centre, factor, value, laplace
        self.inverse = lower_inverse(factor)
        self.log_mass = value + float(np.log(np.diagonal(factor)).sum())

    @classmethod
    def of(cls, laplace: Laplace) -> "Mode":
        return cls(laplace.centre, laplace.factor, laplace.value, laplace)

    @property
    def conditional_sds(self) -> Array:
        return conditional_sds(self.factor)

    def distance(self, point: Array) -> float:
        return float(np.linalg.norm(self.inverse @ (point - self.centre)))

    def log_influence(self, main: "Mode") -> float:
        """The log of its mass times its mean square distance from the main mode, both in that mode's terms."""
        spread = main.distance(self.centre) ** 2 + np.square(main.inverse @ self.factor).sum(axis=1).max()
        return self.log_mass - main.log_mass + math.log1p(spread)


def shares(modes: list[Mode]) -> Array:
    """Of the posterior's mass, by Laplace's estimate."""
    log_masses = np.array([mode.log_mass for mode in modes])
    return np.exp(log_masses - np.logaddexp.reduce(log_masses))


def rough_mode(model: Model, point: Array) -> Mode:
    """At a kink, or on the edge of the support. Its sds are where the density has fallen by half a nat."""
    target = model.target()
    value, sds = target(point, 0)[0], Differenced(target, model.traits.relative_error).scales(point)
    for _ in range(40):
        sides = target.values(point + np.vstack([np.diag(sds), -np.diag(sds)])).reshape(2, -1)
        narrow = np.fmax(*sides) > value - 0.25
        if not narrow.any():
            break
        sds = np.where(narrow, 2 * sds, sds)
    mode = Mode(point, np.diag(sds), value)
    mode.rough = True
    return mode


class Shoulder(Mode):
    """A much wider lump under a mode, such as the slab under a spike. It has no maximum of its own."""


def main_mode(modes: list[Mode]) -> Mode | None:
    """The heaviest true maximum, unless no Gaussian fits it."""
    main = next((mode for mode in modes if not isinstance(mode, Shoulder)), None)
    return None if main is None or main.rough else main
