"""The likelihood of a regression's coefficients and dispersion: that of its rows, or the sandwich's normal one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from fastlap._core.targets.hyper import Extended
from fastlap._core.targets.target import Target
from fastlap._util.lazy import cached_property
from fastlap._util.types import Array
from fastlap.regression.data.design import Design
from fastlap.regression.model.dispersion import Dispersion
from fastlap.regression.model.sandwich import NormalLikelihood


@dataclass(frozen=True)
class Likelihood(ABC):
    """Its coordinates are the coefficients of the `design`, and then any that the `dispersion` adds."""

    design: Design
    dispersion: Dispersion

    @abstractmethod
    def target(self, threads: int, every: int = 1) -> Target:
        """The log-likelihood less its constant, with any Hyper at its middle. It may read one block in `every`."""

    def joint_target(self, dim: int, threads: int) -> Target:
        """The same as a function of `dim` coordinates, of which the last are the model's Hypers."""
        return Extended(self.target(threads), dim)

    @cached_property
    def log_constant(self) -> float:
        """What the target leaves out, with the constant of an inferred dispersion's prior."""
        return self.design.rows.log_constant(self.dispersion.conditional_family) + self.dispersion.log_constant

    @property
    @abstractmethod
    def is_probability(self) -> bool:
        """Whether it is the family's probability of the data. Only then has it an evidence, and the family's shape."""

    @property
    @abstractmethod
    def log_concave(self) -> bool:
        """Whether it is so in all its coordinates together."""

    @property
    def linear_noise(self) -> bool:
        """Whether the data enter through a linear term alone."""
        return False

    @property
    @abstractmethod
    def rows_read(self) -> int:
        """How many rows one evaluation reads."""

    @property
    def remote(self) -> bool:
        """Whether an evaluation is a round trip to Dask's workers."""
        return False

    def score_variance(self, point: Array) -> Array | None:
        """The sum of the squares of the observations' scores at a point, if that is on offer."""
        return None

    @abstractmethod
    def describe(self, observations: float) -> str:
        """The line that a printout has for it."""


class RowLikelihood(Likelihood):
    """The product over the rows, in which a weight counts as so many copies."""

    def target(self, threads: int, every: int = 1) -> Target:
        family = self.dispersion.conditional_family
        return self.design.summary.likelihood(family, family.known_parameters, threads, every)

    def joint_target(self, dim: int, threads: int) -> Target:
        if not self.dispersion.hypers:
            return super().joint_target(dim, threads)
        family = self.dispersion.family
        with_log_dispersion = self.design.summary.likelihood(family, family.known_parameters, threads)
        joint = Extended(with_log_dispersion, dim, logged=True)
        return self.dispersion.plus_joint_prior(joint, with_log_dispersion.dim - 1)

    @property
    def is_probability(self) -> bool:
        return True

    @property
    def log_concave(self) -> bool:
        family = self.dispersion.family
        return family.jointly_log_concave or (family.log_concave and not self.dispersion.names)

    @property
    def linear_noise(self) -> bool:
        return self.dispersion.family.canonical_link and not self.dispersion.names

    @property
    def rows_read(self) -> int:
        return self.design.summary.n

    @property
    def remote(self) -> bool:
        return self.design.summary.remote

    def score_variance(self, point: Array) -> Array | None:
        return None if self.dispersion.names else self.design.rows.score_variance(self.dispersion.family, point)

    def describe(self, observations: float) -> str:
        line = f"Family: {self.dispersion.family}, on {observations:.10g} observations"
        if observations != self.design.rows.n:
            line += f", as the weights of {self.design.rows.n} rows are read as counts"
        return line


@dataclass(frozen=True)
class SandwichLikelihood(Likelihood):
    """What stands in for the rows' likelihood under sampling weights, as sandwich.py explains.

    `normal` is in the coefficients of the rows as they are stored, so that it serves any recoding of them.
    """

    normal: NormalLikelihood

    def target(self, threads: int, every: int = 1) -> Target:
        return self.normal.through(self.design.recoding.inverse).target()

    @property
    def is_probability(self) -> bool:
        return False

    @property
    def log_concave(self) -> bool:
        return True

    @property
    def rows_read(self) -> int:
        return self.normal.root.shape[1]

    def describe(self, observations: float) -> str:
        return (
            f"Family: {self.dispersion.family}, on {observations:.10g} observations with sampling weights. "
            "The likelihood is normal, with the sandwich covariance"
        )
