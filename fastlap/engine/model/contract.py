"""What the algorithms may ask of any model."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastlap._core.targets.differences import Differenced
from fastlap._core.targets.hyper import Term
from fastlap._core.targets.target import Penalised, Target
from fastlap._core.targets.target import Prior as CompiledPrior
from fastlap._util import checks
from fastlap._util.threads import serial_blas, thread_count
from fastlap._util.types import Array
from fastlap.densities.model.pairs import Pairs
from fastlap.engine.cumulants.rows import CumulantRows, SummedCumulants
from fastlap.engine.model.coordinates import Bounds, Shear
from fastlap.priors import Hyper, Prior
from fastlap.priors.hyper import Values

MAX_HYPERS = 3


class Model(ABC):
    """A log posterior on R^dim, whose coordinates are called `names`. scales.py explains their three scales.

    The last coordinates are its `hypers`, if it has any.
    """

    prior: Prior | None
    proper: bool  # whether the prior is normalised, so that there is an evidence
    funnel_free = False  # the posterior has a mode if it is proper, and a divergence only means a steep wall
    log_concave = False  # known to be, and so to have one mode
    far_modes = False  # others may lie far out along an axis, as under heavy tails
    linear_noise = False  # the data enter the log-likelihood through a linear term alone
    patience = 1.0  # how many times slower than usual split HMC may mix, and still be cheaper than NUTS
    redrawn = 0  # how many of the last coordinates are so nearly independent that chains also try fresh values
    cost = 0.0  # about how many nanoseconds a value takes, if that is known
    remote = False  # each evaluation is a round trip to other machines
    borrowed = False  # it reads data that their owner could still change
    opaque = False  # nothing is known of the target but its values
    rounding = float(np.finfo(np.float64).eps)  # the relative error of those values

    def __init__(self, names: list[str]) -> None:
        self.names, self.dim = names, len(names)
        self.shear, self.bounds = Shear(), Bounds.none(self.dim)
        self.units: Array = np.ones(self.dim)  # a change of 1 / units in each coordinate has a like effect
        self.hypers: tuple[Hyper, ...] = ()

    @abstractmethod
    def target(self, threads: int = 1) -> Target:
        """The compiled log posterior on the internal scale, with whatever derivatives the model has."""

    @abstractmethod
    def start(self, threads: int = 1) -> Array:
        """Where to begin the search for the mode, on the internal scale."""

    @abstractmethod
    def prior_precision(self, point: Array) -> Array:
        """The prior's part of minus the target's Hessian."""

    @property
    @abstractmethod
    def log_constant(self) -> float:
        """logp minus the target's value, kept apart so that it costs the target no precision."""

    @serial_blas
    def at(self, h: ArrayLike) -> Self:
        """The same model with its Hypers fixed at these values, in the order of `names`."""
        return self._at(dict(zip(self.hypers, self.checked_hypers(h, single=True)[0].tolist(), strict=True)))

    def checked_hypers(self, h: ArrayLike, single: bool = False) -> Array:
        """Values of the Hypers, as rows."""
        count, given = len(self.hypers), checks.finite_array("h", h)
        if not count:
            raise ValueError(f"{self} has no hyperparameter. Put fl.Hyper(low, high) in place of a number.")
        if (count > 1 and given.shape[-1:] != (count,)) or (single and given.size != count):
            raise ValueError(f"h must have one value for each of {self.names[-count:]}, not the shape {given.shape}.")
        rows, lows, highs = given.reshape(-1, count), self.bounds.lows[-count:], self.bounds.highs[-count:]
        outside = ((rows < lows - 1e-12 * np.abs(lows)) | (rows > highs + 1e-12 * np.abs(highs))).reshape(given.shape)
        checks.refuse_entries("h", given, outside, f"outside {', '.join(map(str, self.hypers))}", "Widen that range.")
        return np.clip(rows, lows, highs)

    def log_joint(self, threads: int = 1) -> Target:
        """log p(data, v | h) up to a constant, at internal coordinates v followed by h on the user's scale."""
        return self.target(threads)

    def plus_hyperpriors(self, log_joint: Target) -> Target:
        for index, hyper in enumerate(self.hypers, start=self.dim - len(self.hypers)):
            log_joint = Penalised(log_joint, Term(hyper.compile(), self.dim, index))
        return log_joint

    def _at(self, values: Values) -> Self:
        return self

    def _append_hypers(self, *groups: dict[Hyper, str]) -> None:
        names: dict[Hyper, str] = {}
        for group in groups:
            names |= {hyper: hyper.name or name for hyper, name in group.items() if hyper not in names}
        if not names:
            return
        if len(names) > MAX_HYPERS:
            raise ValueError(
                f"This model has {len(names)} Hypers, past the limit of {MAX_HYPERS}: {', '.join(names.values())}. "
                "Fix some, or use one object wherever the value is the same."
            )
        self.hypers, self.names, self.dim = tuple(names), [*self.names, *names.values()], self.dim + len(names)
        self.units = np.append(self.units, np.ones(len(names)))
        self.bounds = self.bounds.followed_by(self.hypers)

    def _over_hypers(self, threads: int) -> Target:
        """The target of a model that has Hypers."""
        bounds = Bounds.none(self.dim - len(self.hypers)).followed_by(self.hypers)
        return bounds.around(self.plus_hyperpriors(self.log_joint(threads)))

    def _start_over_hypers(self, threads: int) -> Array:
        middle = [hyper.middle for hyper in self.hypers]
        return np.append(
            self.at(middle).start(threads), Bounds.none(0).followed_by(self.hypers).unconstrain("h", np.array(middle))
        )

    @property
    def _hyperprior_constant(self) -> float:
        return sum(hyper.log_constant for hyper in self.hypers)

    def smooth_target(self, threads: int = 1) -> Target:
        """The target with a gradient and a Hessian, by differences if need be."""
        target = self.target(threads)
        return target if target.order == 2 else Differenced(target, self.rounding)

    def gaussian_prior(self) -> CompiledPrior | None:
        """The log prior on the internal scale, if it is quadratic there."""
        return None

    def with_prior(self, prior: Prior) -> Self:
        """The same likelihood under another prior."""
        raise TypeError(f"The prior of a {type(self).__name__} cannot be changed.")

    def cumulant_rows(self, point: Array) -> CumulantRows | None:
        """The likelihood's higher derivatives, if it is of a kind that the theory covers and the prior is Gaussian."""
        return None

    def higher_terms(self, point: Array) -> CumulantRows | SummedCumulants | None:
        """As much of them as the skew correction needs, which rows on other machines can give too."""
        return self.cumulant_rows(point)

    def score_variance(self, point: Array) -> Array | None:
        """The sandwich estimate of the variance of the likelihood's gradient, if the model keeps its observations."""
        return None

    def identified(self, point: Array) -> Array:
        """Of the points that have this one's likelihood and prior, the one at which the model holds its posterior."""
        return point

    def other_starts(self, threads: int = 1) -> list[Array]:
        """Points that may lead to other modes."""
        return []

    def require_unchanged(self) -> None:
        """Of any borrowed data."""
        return

    def usable_threads(self, threads: int | None) -> int:
        return thread_count(threads)

    def to_user_scale(self, points: Array) -> None:
        """From the internal scale, in place."""
        if self.shear.moves:
            points[:] = self.shear.apply(points)
        self.bounds.constrain(points)

    def for_sampling(self, fixed: "Model | None" = None) -> "Model":
        """The same posterior on the internal scale that suits a sampler best. With Hypers, judge that by `fixed`."""
        return self

    def with_dispersion_as_hyper(self) -> "Model":
        """The same posterior with an inferred dispersion as a first Hyper, so that the rest can move with it."""
        return self

    def refined(self, points: Array) -> Self:
        """A model whose target is accurate at these draws. That is this one, unless it approximates something."""
        return self

    def verify_at(self, points: Array) -> bool:
        """Whether a target compiled from the user's code agrees with that code around these draws, on the user's scale.

        If it does not, the model runs the user's code from then on.
        """
        return True

    def derived(self, points: Array) -> Iterable[Array]:
        """Matrices whose rows are further quantities at these draws, which `fit` must get as right as the rest."""
        return ()

    def pairs(self, threads: int) -> Pairs | None:
        """A shorter way to the target and to `derived` at mirrored draws, if there is one."""
        return None

    def notes(self) -> list[str]:
        """Lines for a printout."""
        return [f"Prior: {self.prior}"]

    def logp(self, v: ArrayLike) -> float:
        """The log-likelihood plus the log prior, with their constants, on the unconstrained scale."""
        value = self._evaluate(v, 0)
        return value + self.log_constant if math.isfinite(value) else -np.inf

    def grad(self, v: ArrayLike) -> Array:
        """Of logp."""
        return self.shear.of_derivative(self._evaluate(v, 1))

    def hessian(self, v: ArrayLike) -> Array:
        """Of logp, so negative definite at a mode."""
        return self.shear.of_derivative(self._evaluate(v, 2))

    @serial_blas
    def _evaluate(self, v: ArrayLike, order: int) -> Any:
        return self.smooth_target()(self.shear.undo(checks.finite_array("v", v, (self.dim,))), order)[order]


def require_model(model: Any) -> None:
    checks.instance("model", model, Model, "fl.LogDensity(...), fl.GLM(...) or fl.Custom(...)")
    model.require_unchanged()
