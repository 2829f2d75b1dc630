"""A model whose log density and gradient are another library's compiled code."""

import math
import time
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastlap._core.targets.foreign import Bridged
from fastlap._core.targets.target import Target
from fastlap._util import checks
from fastlap._util.threads import in_parallel
from fastlap._util.types import Array
from fastlap.engine.laplace.local_gaussian import LocalGaussian
from fastlap.engine.laplace.mode_search import HasOtherStarts
from fastlap.engine.model.contract import Traits
from fastlap.engine.model.coordinates import Bounds, Coordinates
from fastlap.engine.model.parameters import NamedAxes, Parameters
from fastlap.engine.model.user_model import UserModel

START_TRIES, START_RANGE = 100, 2  # as in Stan, if the density is zero at the program's own start
# The search for modes takes a log or logit this far, and so many sds more, past the range of all those at the first.
LOG_REACH, SDS_REACH = 4, 10
# A coordinate this large takes a parameter to its bound. The bounds' map is then tried at points of these sds.
PAST_OVERFLOW = 800.0
TRIAL_SDS = np.geomspace(0.1, 10, 32)
# Rows are timed by the first few, and are then shared among threads in tasks of between so many seconds.
TIMED_ROWS, SHORTEST_TASK, LONGEST_TASK = 4, 5e-4, 0.05


def on_threads(function: Callable[[Array], Array], rows: Array, threads: int) -> Array:
    """`function` treats each row by itself, so the clock changes no bit of the result."""
    start = time.perf_counter()
    first, rest = function(rows[:TIMED_ROWS]), rows[TIMED_ROWS:]
    seconds = (time.perf_counter() - start) * len(rest) / TIMED_ROWS
    tasks = threads * math.ceil(seconds / LONGEST_TASK / threads) if seconds > threads * SHORTEST_TASK else 1
    return np.concatenate([first, *in_parallel(function, np.array_split(rest, tasks), threads)])


class Threaded(Bridged):
    threads = 1

    def values(self, rows: ArrayLike) -> Array:
        return on_threads(super().values, np.asarray(rows), self.threads)


class Program(Parameters):
    """The peer's side. Its coordinates are unconstrained, and have the `free_names`."""

    library: str
    free_names: list[str]
    axes: NamedAxes
    start: Array
    traits: Traits

    @abstractmethod
    def target(self) -> Threaded:
        """The log density, with the Jacobians."""

    @abstractmethod
    def fault_at(self, point: Array) -> str:
        """What the peer has to say of a point where the density is zero."""


class Foreign(UserModel, HasOtherStarts):
    """What `from_pymc` and `from_stan` return."""

    compiled = True

    def __init__(self, program: Program) -> None:
        if not 0 < max(len(program.free_names), len(program.names)) <= checks.MAX_DIM:
            raise ValueError(f"model must have from 1 to {checks.MAX_DIM} parameters, and has {len(program.names)}.")
        self._program, self.traits, self.axes = program, program.traits, program.axes
        if bounds := _bounds_of(program):
            self.coordinates = Coordinates.plain(program.names)._replace(bounds=bounds)
        else:
            self.coordinates, self.parameters = Coordinates.plain(program.free_names), program
        self.prior, self.hypers, self._start = None, {}, _start_of(program)

    def target(self, threads: int = 1) -> Threaded:
        target = self._program.target()
        target.threads = threads
        return target

    def start(self, threads: int = 1) -> Array:
        return self._start.copy()

    def other_starts(self, threads: int = 1) -> list[Array]:
        return [self.start(), np.zeros(self.dim)]

    def searched_target(self, first: LocalGaussian, threads: int) -> Target | None:
        """A rate of e^40 makes an ODE so stiff that Stan takes a second to reject it."""
        centre, target = first.centre, self.target(threads)
        is_transformed = ~np.isin(centre, self._program.at(centre[None]))
        if not is_transformed.any():
            return None
        margins = np.where(is_transformed, LOG_REACH + SDS_REACH * np.sqrt(first.precision.variances()), np.inf)
        target.confine(centre[is_transformed].min() - margins, centre[is_transformed].max() + margins)
        return target

    @property
    def log_constant(self) -> float:
        return 0.0

    def notes(self) -> list[str]:
        return [f"The model and its gradient are {self._program.library}'s."]

    def __repr__(self) -> str:
        return f"<a {self._program.library} model, dim={self.dim}>"


@np.errstate(all="ignore")
def _bounds_of(program: Program) -> Bounds | None:
    """The bounds whose own map is the program's, if there are such. They take a small share of its time."""
    dim = len(program.free_names)
    if len(program.names) != dim:
        return None
    ends = program.at(np.outer([-PAST_OVERFLOW, PAST_OVERFLOW], np.ones(dim)))
    lows, highs = np.where(np.abs(ends) == PAST_OVERFLOW, np.inf * ends, ends)
    if not np.all(lows < highs):
        return None
    bounds = Bounds(lows, highs)
    points = np.random.default_rng(0).normal(0, TRIAL_SDS[:, None], (len(TRIAL_SDS), dim))
    return bounds if np.allclose(bounds.constrain(points.copy()), program.at(points), rtol=1e-12, atol=0) else None


def _start_of(program: Program) -> Array:
    target, rng = program.target(), np.random.default_rng(0)
    for width in [0] + [START_RANGE] * START_TRIES:
        point: Any = program.start + rng.uniform(-width, width, len(program.start))
        value, gradient = target(point, 1)
        if np.isfinite(value) and np.isfinite(gradient).all():
            return point
    raise ValueError(
        f"model has no finite log density and gradient at its start, nor at {START_TRIES} points around it. "
        f"{program.fault_at(program.start)}"
    )
