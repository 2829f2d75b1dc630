"""The one wrapper that turns a model's Hypers into coordinates of its posterior."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fastlap._core.targets.hyper import EmbeddedPrior
from fastlap._core.targets.target import Penalised, Target
from fastlap._util import checks
from fastlap._util.types import Array
from fastlap.engine.model.contract import Model
from fastlap.engine.model.coordinates import Bounds
from fastlap.priors.base import Hyper, Values

MAX_HYPERS = 3  # the posterior is tabulated on a grid of them
RANGE_ROUNDING = 1e-12  # a value may be this far past the end of its range, as exp(log(end)) can be


class ConditionalModel(Model):
    """A posterior for each value of some `hypers`, which map to their names. There may be none.

    Its own coordinates leave the Hypers out, and its own target has each at the middle of its range.
    """

    hypers: dict[Hyper, str]

    @abstractmethod
    def given(self, values: Values) -> Self:
        """The same model with these numbers in place of its Hypers."""

    @abstractmethod
    def log_joint(self, threads: int = 1) -> Target:
        """log p(data, v | h) less `log_joint_constant`, at internal coordinates v followed by h on the user's scale."""

    @property
    @abstractmethod
    def log_joint_constant(self) -> float:
        """The part of log p(data, v | h) that depends on neither v nor h."""


class WithHypers(Model):
    """The joint posterior of a model's coordinates and, after them, its Hypers under their priors."""

    def __init__(self, conditional: ConditionalModel) -> None:
        self.conditional, self.hypers = conditional, tuple(conditional.hypers)
        self.coordinates = conditional.coordinates.followed_by(conditional.hypers)
        # A scale makes a funnel, however simple the posterior is at each of its values.
        self.traits = replace(conditional.traits, log_concave=False, funnel_free=False, linear_noise=False)

    @property
    def hyper_names(self) -> list[str]:
        return list(self.conditional.hypers.values())

    def target(self, threads: int = 1) -> Target:
        bounds = Bounds.none(self.conditional.coordinates.dim).followed_by(self.hypers)
        return bounds.around(self.plus_hyperpriors(self.conditional.log_joint(threads)))

    def plus_hyperpriors(self, log_joint: Target) -> Target:
        for index, hyper in enumerate(self.hypers, start=self.conditional.coordinates.dim):
            log_joint = Penalised(log_joint, EmbeddedPrior(hyper.compile(), self.coordinates.dim, index))
        return log_joint

    def start(self, threads: int = 1) -> Array:
        middles = np.array([hyper.middle for hyper in self.hypers])
        unconstrained = Bounds.none(0).followed_by(self.hypers).unconstrain("h", middles)
        return np.append(self.conditional.start(threads), unconstrained)

    @property
    def log_constant(self) -> float:
        return self.conditional.log_joint_constant + sum(hyper.log_constant for hyper in self.hypers)

    def to_user_scale(self, points: Array) -> None:
        size = self.conditional.coordinates.dim
        self.conditional.to_user_scale(points[..., :size])
        Bounds.none(0).followed_by(self.hypers).constrain(points[..., size:])

    def derived(self, points: Array) -> Iterable[Array]:
        return self.conditional.derived(points)

    def notes(self) -> list[str]:
        return self.conditional.notes()

    def at(self, h: ArrayLike) -> ConditionalModel:
        """The model with the Hypers fixed at these values."""
        return self.conditional.given(self.values_by_hyper(h))

    def values_by_hyper(self, h: ArrayLike) -> Values:
        return dict(zip(self.hypers, self.checked_rows(h, single=True)[0].tolist(), strict=True))

    def checked_rows(self, h: ArrayLike, single: bool = False) -> Array:
        """A user's values of the Hypers, as a row for each point."""
        count, given = len(self.hypers), checks.finite_array("h", h)
        if (count > 1 and given.shape[-1:] != (count,)) or (single and given.size != count):
            raise ValueError(f"h must have one value for each of {self.hyper_names}, not the shape {given.shape}.")
        rows = given.reshape(-1, count)
        lows, highs = np.transpose([(hyper.low, hyper.high) for hyper in self.hypers])
        outside = (rows < lows - RANGE_ROUNDING * np.abs(lows)) | (rows > highs + RANGE_ROUNDING * np.abs(highs))
        ranges = ", ".join(map(str, self.hypers))
        checks.refuse_entries("h", given, outside.reshape(given.shape), f"outside {ranges}", "Widen that range.")
        return np.clip(rows, lows, highs)


def joint_posterior(model: ConditionalModel) -> Model:
    """The posterior of all that is unknown in a model."""
    return WithHypers(model) if model.hypers else model


def named_hypers(*groups: dict[Hyper, str]) -> dict[Hyper, str]:
    """The distinct Hypers in a model's parts. Each keeps its own name, or else the first that a part gives it."""
    names: dict[Hyper, str] = {}
    for group in groups:
        names |= {hyper: hyper.name or name for hyper, name in group.items() if hyper not in names}
    if len(names) > MAX_HYPERS:
        raise ValueError(
            f"This model has {len(names)} Hypers, past the limit of {MAX_HYPERS}: {', '.join(names.values())}. "
            "Fix some, or use one object wherever the value is the same."
        )
    return names
