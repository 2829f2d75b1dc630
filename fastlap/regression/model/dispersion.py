"""How a family's dispersion enters a model: as a known number, as a coordinate, or as a Hyper."""

import math
from dataclasses import dataclass

from fastlap._core.targets.hyper import EmbeddedPrior
from fastlap._core.targets.priors import GammaPrior
from fastlap._core.targets.target import Penalised, Target
from fastlap._util.lazy import cached_property
from fastlap.families import Family, NullFit
from fastlap.families.parameter import Parameter, ParameterPrior
from fastlap.priors.base import Hyper, Values


@dataclass(frozen=True)
class Dispersion:
    """The parameters of a `family`, beside the coefficients. Any others that are unknown are coordinates."""

    family: Family

    @cached_property
    def names(self) -> list[str]:
        return [one.name for one in self.coordinates]

    @property
    def coordinates(self) -> list[Parameter]:
        """The parameters that it adds after the coefficients, with their priors."""
        return [one for one in self.family.other_parameters if one.value is None]

    @property
    def start(self) -> list[float]:
        """Where to start the log dispersion, if it is one of those."""
        return []

    @property
    def log_constant(self) -> float:
        """What the compiled prior of its coordinates leaves out."""
        return sum(one.prior.log_constant for one in self.coordinates)

    @property
    def hypers(self) -> dict[Hyper, str]:
        """The Hypers that it adds, with their names."""
        return {}

    @property
    def conditional_family(self) -> Family:
        """The family of the model's own target, in which any Hyper is at the middle of its range."""
        return self.family

    def given(self, values: Values) -> "Dispersion":
        """The dispersion with these numbers in place of its Hypers."""
        return self

    def plus_joint_prior(self, joint: Target, index: int) -> Target:
        """Add any prior that it has, beyond its Hyper's own, to a target in which that Hyper has this index."""
        return joint

    @property
    def log_joint_constant(self) -> float:
        """What the compiled priors leave out of the joint density with the Hypers."""
        return self.log_constant

    def notes(self) -> list[str]:
        """Lines for a printout."""
        return self.family.notes()


class KnownDispersion(Dispersion):
    """The dispersion is a given number, or the family has none."""


@dataclass(frozen=True)
class InferredDispersion(Dispersion):
    """The dispersion is the last coordinate, under an exponential prior. Its search starts at `guess`."""

    guess: float
    prior_mean: float

    @property
    def coordinates(self) -> list[Parameter]:
        name = str(self.family.dispersion_name)
        return [*super().coordinates, Parameter(name, low=0, prior=ParameterPrior.exponential(name, self.prior_mean))]

    @property
    def start(self) -> list[float]:
        return [math.log(self.guess)]

    def as_hyper(self, low: float, high: float) -> "ExponentialHyperDispersion":
        """The same unknown under the same prior, as a Hyper whose range holds next to all of its posterior."""
        hyper = Hyper(low, high)
        return ExponentialHyperDispersion(self.family.with_dispersion(hyper), hyper, self.prior_mean)

    def notes(self) -> list[str]:
        return [*super().notes(), self.coordinates[-1].prior.note]


@dataclass(frozen=True)
class HyperDispersion(Dispersion):
    """The dispersion is this `hyper`, under the Hyper's own prior."""

    hyper: Hyper

    @property
    def hypers(self) -> dict[Hyper, str]:
        return {self.hyper: str(self.family.dispersion_name)}

    @property
    def conditional_family(self) -> Family:
        return self.family.with_dispersion(self.hyper.middle)

    def given(self, values: Values) -> KnownDispersion:
        return KnownDispersion(self.family.with_dispersion(values[self.hyper]))


@dataclass(frozen=True)
class ExponentialHyperDispersion(HyperDispersion):
    """A Hyper that stands for an inferred dispersion, and so keeps that one's exponential prior."""

    prior_mean: float

    def plus_joint_prior(self, joint: Target, index: int) -> Target:
        # The Hyper's own prior is 1 / h. Times a gamma density of shape 2, h exp(-h / mean), that is exponential.
        return Penalised(joint, EmbeddedPrior(GammaPrior(2, 1 / self.prior_mean, 1), joint.dim, index))

    @property
    def log_joint_constant(self) -> float:
        return self.log_constant - (math.log(self.prior_mean) + self.hyper.log_constant)


def dispersion_of(family: Family, null_fit: NullFit) -> Dispersion:
    """The kind of dispersion that this family asks for."""
    if family.hyper:
        return HyperDispersion(family, family.hyper)
    if family.infers_dispersion:
        return InferredDispersion(family, null_fit.dispersion, null_fit.dispersion_mean)
    return KnownDispersion(family)
