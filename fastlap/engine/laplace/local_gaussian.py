"""One lump of a posterior's mass, as a Gaussian."""

import math
from dataclasses import dataclass
from enum import Enum, auto
from typing import Self

import numpy as np

from fastlap._core.targets.differences import Differenced
from fastlap._util.lazy import cached_property
from fastlap._util.types import Array
from fastlap.engine.laplace.half_nat import half_nat_scales
from fastlap.engine.model.contract import Model
from fastlap.engine.model.precision import DiagonalPrecision, Precision
from fastlap.engine.results.laplace import Laplace

# A lump matters if it would add this share to some variance. The promise allows far more, which leaves room for Laplace
# to misjudge the lump's mass.
LEAST_INFLUENCE = 1e-3


class Shape(Enum):
    """What the posterior is like where a local Gaussian is centred."""

    SMOOTH = auto()  # a maximum that is quadratic at its top
    ROUGH = auto()  # a maximum at a kink or on an edge, where no Gaussian fits well
    SHOULDER = auto()  # a much wider lump under a mode, such as the slab under a spike, with no maximum of its own


@dataclass(frozen=True, eq=False)
class LocalGaussian:
    """A Gaussian on the internal scale that stands for one mode or shoulder. The target has this `value` at its top.

    `laplace` is the Laplace approximation that it came from, if it did.
    """

    centre: Array
    precision: Precision
    value: float
    shape: Shape = Shape.SMOOTH
    laplace: Laplace | None = None

    @classmethod
    def of(cls, laplace: Laplace) -> Self:
        return cls(laplace.centre, laplace.internal_precision, laplace.value, laplace=laplace)

    @cached_property
    def log_mass(self) -> float:
        """Laplace's estimate of the mass, less a constant that depends only on the dimension."""
        return self.value + self.precision.log_volume

    def distance(self, point: Array) -> float:
        """The Mahalanobis distance from the centre."""
        z = self.precision.whiten(point - self.centre)
        return math.sqrt(z.dot(z))

    def log_density(self, points: Array) -> Array:
        """What the target would be at each row if this lump were all of the posterior."""
        return self.value - np.square(self.precision.whiten(points - self.centre)).sum(axis=-1) / 2

    def matters_beside(self, main: "LocalGaussian") -> bool:
        """Whether it could add LEAST_INFLUENCE to a variance, judged by its mass and its mean square distance."""
        if main is self:
            return True
        own_axes = self.precision.unwhiten(np.eye(len(self.centre)))
        widest_variance = np.square(main.precision.whiten(own_axes)).sum(axis=0).max()
        spread = main.distance(self.centre) ** 2 + widest_variance
        return self.log_mass - main.log_mass + math.log1p(spread) > math.log(LEAST_INFLUENCE)


def shares(modes: list[LocalGaussian]) -> Array:
    """Each one's share of the posterior's mass, by Laplace's estimate."""
    log_masses = np.array([mode.log_mass for mode in modes])
    return np.exp(log_masses - np.logaddexp.reduce(log_masses))


def rough_mode(model: Model, point: Array) -> LocalGaussian:
    """For a kink or the edge of the support. Its sds are the distances at which the density falls by half a nat."""
    target = model.target()
    guesses = Differenced(target, model.traits.relative_error).scales(point)
    sds = half_nat_scales(target, point, np.eye(len(point)), guesses)
    return LocalGaussian(point, DiagonalPrecision(sds), target(point, 0)[0], Shape.ROUGH)


def main_mode(modes: list[LocalGaussian]) -> LocalGaussian | None:
    """The heaviest true maximum in a list that is heaviest first, unless no Gaussian fits it."""
    main = next((mode for mode in modes if mode.shape is not Shape.SHOULDER), None)
    return main if main is not None and main.shape is Shape.SMOOTH else None
