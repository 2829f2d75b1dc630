"""The search for other modes: climbs from scattered starts, and from wherever the density rises again along a ray."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from fastlap._core.optimise.newton import Optimum, Outcome, maximise
from fastlap._core.targets.differences import Differenced, QuickGradient
from fastlap._util.types import Array, Indices
from fastlap.engine.laplace.approximation import gaussian_at_mode
from fastlap.engine.laplace.climb import climb
from fastlap.engine.laplace.failures import NoMode, Spike, is_quadratic
from fastlap.engine.laplace.local_gaussian import LocalGaussian, Shape, rough_mode
from fastlap.engine.model.contract import Model
from fastlap.engine.results.laplace import laplace_at_optimum
from fastlap.errors import CatchUserError

MAX_MODES = 32
MAX_CLIMBS = 1000
# The sds of the scattered starts, in Laplace's. Each gives a pair of opposite starts.
SCATTER = {True: (2, 4, 6, 10, 15, 25, 50, 150), False: (4, 16)}
CANDIDATES = 96
RADII = np.geomspace(1.5, 1500, 50)
SHOULDER_RADII = np.geomspace(1, 1e7, 40)
MAX_LABELS = 8
MAX_RAYS, MAX_SCAN_NANOSECONDS = 64, 3e8
# A mode matters if it would add this share to some variance. That leaves room for Laplace to misjudge its mass.
LEAST_INFLUENCE = 1e-3


class HasOtherStarts(ABC):
    """A model that knows where its other modes may lie."""

    @abstractmethod
    def other_starts(self, threads: int = 1) -> list[Array]:
        """Points on the internal scale from which to climb."""


def other_starts(model: Model, threads: int) -> list[Array]:
    return model.other_starts(threads) if isinstance(model, HasOtherStarts) else []


def modes_of(model: Model, rng: np.random.Generator, threads: int) -> list[LocalGaussian]:
    """Heaviest first. There are none if the density has no highest point."""
    try:
        first = LocalGaussian.of(gaussian_at_mode(model, threads))
    except Spike:
        return []
    except NoMode as error:
        first = rough_mode(model, error.partial.point)
    return find_modes(model, first, rng, threads)


@np.errstate(all="ignore")
def find_modes(model: Model, first: LocalGaussian, rng: np.random.Generator, threads: int) -> list[LocalGaussian]:
    """Those that matter, heaviest first. If there are more than MAX_MODES, the search was cut short."""
    if model.traits.log_concave:
        return [first]
    search = _Search(model, first, rng, threads)
    explored: list[LocalGaussian] = []
    while len(modes := search.weighty()) <= MAX_MODES and search.climbs < MAX_CLIMBS:
        origin = next((mode for mode in modes if mode not in explored), None)
        if origin is None:
            break
        search.explore(origin, [] if explored else other_starts(model, threads))
        explored.append(origin)
    for mode in modes:  # which grows
        if not model.traits.known_shape and len(modes) <= MAX_MODES:
            with CatchUserError():
                modes += search.shoulders(mode, modes)
    return sorted(modes, key=lambda mode: -mode.log_mass)


def _relabellings(dim: int) -> Iterator[Indices]:
    """Orders that swap two of a mixture's labels, or turn them all, however its parameters are commonly laid out."""
    for labels in range(2, min(dim, MAX_LABELS) + 1):
        for size in range(labels, min(dim, 6 * labels) + 1, labels):
            for block in (np.arange(size), np.arange(dim - size, dim)):
                for table in (block.reshape(labels, -1), block.reshape(-1, labels).T):
                    for moved in (np.roll(table, 1, axis=0), table[[1, 0, *range(2, labels)]]):
                        order = np.arange(dim)
                        order[table] = moved
                        yield order


class _Search:
    def __init__(self, model: Model, first: LocalGaussian, rng: np.random.Generator, threads: int) -> None:
        self.model, self.found, self.climbs, self._rng = model, [first], 0, rng
        self._target = self._with_gradient = model.target(threads)
        self._smooth = (
            self._target if self._target.order == 2 else Differenced(self._target, model.traits.relative_error)
        )
        if self._target.order == 0:
            self._with_gradient = QuickGradient(
                self._target, model.traits.relative_error, first.precision.conditional_sds()
            )

    def weighty(self) -> list[LocalGaussian]:
        modes = sorted(self.found, key=lambda mode: -mode.log_mass)
        return [mode for mode in modes if mode.log_influence(modes[0]) > math.log(LEAST_INFLUENCE)]

    def explore(self, origin: LocalGaussian, starts: list[Array]) -> None:
        for start in [*starts, *self._scattered(origin), *self._rises(origin)]:
            # A user's function may well fail this far from the posterior. If the posterior reaches that far, a sampler
            # will meet the same exception, and pass it on.
            with CatchUserError():
                self._climb_from(start, origin)
        if not self.model.traits.known_shape:
            with CatchUserError():
                self._relabel(origin)

    def shoulders(self, origin: LocalGaussian, known: list[LocalGaussian]) -> list[LocalGaussian]:
        """Where the density only falls along an axis, but the mass per unit of log distance rises again."""
        found: list[LocalGaussian] = []
        for i in self._rng.permutation(self.model.coordinates.dim)[:MAX_RAYS]:
            ray = origin.precision.conditional_sds() * (np.arange(self.model.coordinates.dim) == i)
            values = self._values(origin.centre + np.outer(SHOULDER_RADII, ray))
            masses = values + np.log(SHOULDER_RADII)
            recovered = np.nan_to_num(masses - np.minimum.accumulate(masses), nan=0)
            peak = int(recovered.argmax())
            if recovered[peak] < 0.5 or peak == len(values) - 1 or (np.diff(values[: peak + 1]) > 0.1).any():
                continue
            point = origin.centre + SHOULDER_RADII[peak] * ray
            stretches = rough_mode(self.model, point).precision.conditional_sds() / origin.precision.conditional_sds()
            stretches[stretches < 3], stretches[i] = 1, SHOULDER_RADII[peak]
            shoulder = LocalGaussian(
                origin.centre, origin.precision.stretched(stretches), values[peak] + 0.5, Shape.SHOULDER
            )
            covered = any(m.value - m.distance(point) ** 2 / 2 > values[peak] - 2 for m in known + found)
            if not covered and shoulder.log_influence(known[0]) > math.log(LEAST_INFLUENCE):
                found.append(shoulder)
        return found

    def _relabel(self, origin: LocalGaussian) -> None:
        """Close the modes under whichever changes of label leave this one about as high."""
        orders = np.unique([np.arange(self.model.coordinates.dim), *_relabellings(self.model.coordinates.dim)], axis=0)
        orders = orders[self._values(origin.centre[orders]) > origin.value - 5]
        for mode in self.found:  # which grows
            for start in mode.centre[orders] if len(self.found) <= MAX_MODES else ():
                if not self._is_known(start) and (other := self._settle(start, origin)):
                    self.found.append(other)

    def _scattered(self, origin: LocalGaussian) -> Iterator[Array]:
        for scale in SCATTER[not self.model.traits.known_shape]:
            offset = scale * origin.precision.dense_root() @ self._rng.standard_normal(self.model.coordinates.dim)
            yield from (origin.centre + offset, origin.centre - offset)
            if not self.model.traits.known_shape:
                yield from self._promising(origin, scale)
        if not self.model.traits.known_shape:  # the usual symmetries: of signs, and of labels
            yield from (-origin.centre, origin.centre[::-1].copy())

    def _promising(self, origin: LocalGaussian, scale: float) -> Iterator[Array]:
        """Of many scattered points, the one that is highest, and the one that the known modes explain least."""
        points = (
            origin.centre
            + scale
            * self._rng.standard_normal((CANDIDATES, self.model.coordinates.dim))
            @ origin.precision.dense_root().T
        )
        values = self._values(points)
        known = [mode.log_density(points) for mode in self.found]
        excess = values - np.max(known, axis=0)
        if excess.max() > 1:
            yield from points[np.unique([excess.argmax(), np.where(excess > 1, values, -np.inf).argmax()])]

    def _rises(self, origin: LocalGaussian) -> Iterator[Array]:
        """The highest local maximum on each ray. A coordinate moves alone, or with the others following."""
        if self.model.traits.modes_are_near:
            return
        alone = np.diag(origin.precision.conditional_sds())
        followed = (
            origin.precision.dense_root()
            @ origin.precision.dense_root().T
            / np.linalg.norm(origin.precision.dense_root(), axis=1)[:, None]
        )
        count = min(MAX_RAYS, 1 + int(MAX_SCAN_NANOSECONDS / (1 + 2 * len(RADII) * self.model.traits.nanoseconds)))
        distinct = np.linalg.norm(origin.precision.whiten(followed - alone), axis=1) > 0.1
        for ray in self._rng.permutation(np.vstack([alone, followed[distinct]]))[:count]:
            for points in (origin.centre + np.outer(RADII, ray), origin.centre - np.outer(RADII, ray)):
                values = self._values(points)
                rises = np.flatnonzero(np.diff(values, prepend=origin.value) > 0)
                if len(rises):
                    yield points[rises[values[rises].argmax()]]

    def _values(self, points: Array) -> Array:
        """Minus infinity from wherever the user's function first fails."""
        values = np.full(len(points), -np.inf)
        with CatchUserError():
            for part in (slice(0, 10), slice(10, 20), slice(20, None)):
                values[part] = self._target.values(points[part])
        return np.where(np.isfinite(values), values, -np.inf)

    def _is_known(self, point: Array) -> bool:
        return any(mode.distance(point) < 0.5 for mode in self.found)

    def _climb_from(self, start: Array, origin: LocalGaussian) -> None:
        for _ in range(8):
            if math.isfinite(self._target(start, 0)[0]):
                break
            start = (start + origin.centre) / 2
        if self._is_known(start):
            # A start such as the origin may sit on a spike that is too narrow to be seen from anywhere else.
            if self._target(start, 0)[0] > max(mode.value for mode in self.found) + 0.5:
                self.found.append(self._smooth_mode(maximise(self._smooth, start)) or rough_mode(self.model, start))
            return
        self.climbs += 1
        if not self.model.traits.exact_derivatives:
            end = climb(self._with_gradient, start, origin.precision.dense_root(), self._is_known)
        else:
            optimum = maximise(self._smooth, start, 0.01, 40, lambda point, _: self._is_known(point))
            end = optimum.point if optimum.outcome == Outcome.CONVERGED else None
        if end is not None and not self._is_known(end) and (mode := self._settle(end, origin)):
            self.found.append(mode)

    def _settle(self, point: Array, origin: LocalGaussian) -> LocalGaussian | None:
        value = self._target(point, 0)[0]
        if not all(self._dip(point, value, mode) > 1e-3 for mode in self.found):
            return None
        optimum = maximise(self._smooth, point, max_iterations=30)
        if mode := self._smooth_mode(optimum):
            return None if self._is_known(mode.centre) else mode
        if self.model.traits.known_shape or not optimum.value < value + 1:
            return None
        # A funnel's neck, or the noise of a function that has lost its digits, is on nothing like the origin's scale.
        mode = rough_mode(self.model, point)
        ratios = mode.precision.conditional_sds() / origin.precision.conditional_sds()
        apart = all(self._dip(point, value, other) > 1 for other in self.found)
        return mode if apart and np.abs(np.log10(ratios)).max() < 2.5 else None

    def _smooth_mode(self, optimum: Optimum) -> LocalGaussian | None:
        if optimum.outcome != Outcome.CONVERGED:
            return None
        gaussian = laplace_at_optimum(self.model, optimum)
        smooth = self.model.traits.known_shape or is_quadratic(
            self.model, self._smooth, optimum, gaussian.internal_precision
        )
        return LocalGaussian.of(gaussian) if smooth else None

    def _dip(self, point: Array, value: float, mode: LocalGaussian) -> float:
        """How far the density falls below both ends, on the way from a point to a mode."""
        fractions = (1 - np.cos(np.linspace(0, np.pi, 18)[1:-1])) / 2
        return min(value, mode.value) - float(self._values(point + np.outer(fractions, mode.centre - point)).min())
