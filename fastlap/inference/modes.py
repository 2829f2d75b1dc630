"""The search for other modes: climbs from scattered starts, and from wherever the density rises again along a ray."""

import contextlib
import math
from collections.abc import Iterator

import numpy as np
from scipy.linalg import solve_triangular

from fastlap._core.differences import Differenced, QuickGradient
from fastlap._core.newton import Outcome, maximise
from fastlap._types import Array
from fastlap.inference.climb import climb
from fastlap.inference.failures import NoMode, Spike, is_quadratic
from fastlap.inference.laplace import laplace
from fastlap.models.base import Model
from fastlap.results.laplace import Laplace

MAX_MODES = 32
MAX_CLIMBS = 1000
# The sds of the scattered starts, in Laplace's. Each gives a pair of opposite starts.
SCATTER = {True: (2, 4, 6, 10, 15, 25, 50, 150), False: (4, 16)}
CANDIDATES = 96
RADII = np.geomspace(1.5, 1500, 50)
MAX_RAYS, MAX_SCAN_NANOSECONDS = 64, 3e8
# A mode matters if it would add this share to some variance. That leaves room for Laplace to misjudge its mass.
LEAST_INFLUENCE = 1e-3


class Mode:
    """A local maximum on the internal scale, with a Gaussian that fits it: Laplace's, unless it has none."""

    def __init__(self, centre: Array, factor: Array, value: float, laplace: Laplace | None = None) -> None:
        self.centre, self.factor, self.value, self.laplace = centre, factor, value, laplace
        self.inverse = solve_triangular(factor, np.eye(len(centre)), lower=True)
        self.log_mass = value + float(np.log(np.diagonal(factor)).sum())

    @classmethod
    def of(cls, laplace: Laplace) -> "Mode":
        return cls(laplace.centre, laplace.factor, laplace.value, laplace)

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
    value, sds = target(point, 0)[0], Differenced(target, model.rounding).scales(point)
    for _ in range(40):
        sides = target.values(point + np.vstack([np.diag(sds), -np.diag(sds)])).reshape(2, -1)
        narrow = np.fmax(*sides) > value - 0.25
        if not narrow.any():
            break
        sds = np.where(narrow, 2 * sds, sds)
    return Mode(point, np.diag(sds), value)


def modes_of(model: Model, rng: np.random.Generator, threads: int) -> list[Mode]:
    """Heaviest first. There are none if the density has no highest point."""
    try:
        first = Mode.of(laplace(model, threads=threads))
    except Spike:
        return []
    except NoMode as error:
        first = rough_mode(model, error.partial.point)
    return find_modes(model, first, rng, threads)


@np.errstate(all="ignore")
def find_modes(model: Model, first: Mode, rng: np.random.Generator, threads: int) -> list[Mode]:
    """Those that matter, heaviest first. If there are more than MAX_MODES, the search was cut short."""
    if model.log_concave:
        return [first]
    search = _Search(model, first, rng, threads)
    explored: list[Mode] = []
    while len(modes := search.weighty()) <= MAX_MODES and search.climbs < MAX_CLIMBS:
        origin = next((mode for mode in modes if mode not in explored), None)
        if origin is None:
            break
        search.explore(origin, [] if explored else model.other_starts(threads))
        explored.append(origin)
    return modes


class _Search:
    def __init__(self, model: Model, first: Mode, rng: np.random.Generator, threads: int) -> None:
        self.model, self.found, self.climbs, self._rng = model, [first], 0, rng
        self._target = self._with_gradient = model.target(threads)
        self._smooth = self._target if self._target.order == 2 else Differenced(self._target, model.rounding)
        if self._target.order == 0:
            self._with_gradient = QuickGradient(self._target, model.rounding, 1 / np.linalg.norm(first.inverse, axis=0))

    def weighty(self) -> list[Mode]:
        modes = sorted(self.found, key=lambda mode: -mode.log_mass)
        return [mode for mode in modes if mode.log_influence(modes[0]) > math.log(LEAST_INFLUENCE)]

    def explore(self, origin: Mode, starts: list[Array]) -> None:
        for start in [*starts, *self._scattered(origin), *self._rises(origin)]:
            # A user's function may well fail this far from the posterior. If the posterior reaches that far, a sampler
            # will meet the same exception, and pass it on.
            with contextlib.suppress(*(Exception,) * self.model.opaque):
                self._climb_from(start, origin)

    def _scattered(self, origin: Mode) -> Iterator[Array]:
        for scale in SCATTER[self.model.opaque]:
            offset = scale * origin.factor @ self._rng.standard_normal(self.model.dim)
            yield from (origin.centre + offset, origin.centre - offset)
            if self.model.opaque:
                yield from self._promising(origin, scale)
        if self.model.opaque:  # the usual symmetries: of signs, and of labels
            yield from (-origin.centre, origin.centre[::-1].copy())

    def _promising(self, origin: Mode, scale: float) -> Iterator[Array]:
        """Of many scattered points, the one that is highest, and the one that the known modes explain least."""
        points = origin.centre + scale * self._rng.standard_normal((CANDIDATES, self.model.dim)) @ origin.factor.T
        values = self._values(points)
        known = [mode.value - np.square((points - mode.centre) @ mode.inverse.T).sum(axis=1) / 2 for mode in self.found]
        excess = values - np.max(known, axis=0)
        if excess.max() > 1:
            yield from points[np.unique([excess.argmax(), np.where(excess > 1, values, -np.inf).argmax()])]

    def _rises(self, origin: Mode) -> Iterator[Array]:
        """The highest local maximum on each ray. A coordinate moves alone, or with the others following."""
        if not self.model.far_modes:
            return
        alone = np.diag(1 / np.linalg.norm(origin.inverse, axis=0))
        followed = origin.factor @ origin.factor.T / np.linalg.norm(origin.factor, axis=1)[:, None]
        count = min(MAX_RAYS, 1 + int(MAX_SCAN_NANOSECONDS / (1 + 2 * len(RADII) * self.model.cost)))
        distinct = np.linalg.norm((followed - alone) @ origin.inverse.T, axis=1) > 0.1
        for ray in self._rng.permutation(np.vstack([alone, followed[distinct]]))[:count]:
            for points in (origin.centre + np.outer(RADII, ray), origin.centre - np.outer(RADII, ray)):
                values = self._values(points)
                rises = np.flatnonzero(np.diff(values, prepend=origin.value) > 0)
                if len(rises):
                    yield points[rises[values[rises].argmax()]]

    def _values(self, points: Array) -> Array:
        """Minus infinity from wherever the user's function first fails."""
        values = np.full(len(points), -np.inf)
        with contextlib.suppress(*(Exception,) * self.model.opaque):
            for part in (slice(0, 10), slice(10, 20), slice(20, None)):
                values[part] = self._target.values(points[part])
        return np.where(np.isfinite(values), values, -np.inf)

    def _is_known(self, point: Array) -> bool:
        return any(mode.distance(point) < 0.5 for mode in self.found)

    def _climb_from(self, start: Array, origin: Mode) -> None:
        for _ in range(8):
            if math.isfinite(self._target(start, 0)[0]):
                break
            start = (start + origin.centre) / 2
        if self._is_known(start):
            return
        self.climbs += 1
        if self.model.opaque:
            end = climb(self._with_gradient, start, origin.factor, self._is_known)
        else:
            optimum = maximise(self._target, start, 0.01, 40, lambda point, _: self._is_known(point))
            end = optimum.point if optimum.outcome == Outcome.CONVERGED else None
        if end is not None and not self._is_known(end) and (mode := self._settle(end, origin)):
            self.found.append(mode)

    def _settle(self, point: Array, origin: Mode) -> Mode | None:
        value = self._target(point, 0)[0]
        if not all(self._dip(point, value, mode) > 1e-3 for mode in self.found):
            return None
        optimum = maximise(self._smooth, point, max_iterations=30)
        if optimum.outcome == Outcome.CONVERGED:
            gaussian = Laplace(self.model, optimum)
            if self._is_known(gaussian.centre):
                return None
            if not self.model.opaque or is_quadratic(self.model, self._smooth, optimum, gaussian.factor):
                return Mode.of(gaussian)
        if not self.model.opaque or not optimum.value < value + 1:
            return None
        # A funnel's neck, or the noise of a function that has lost its digits, is on nothing like the origin's scale.
        mode = rough_mode(self.model, point)
        ratios = np.diagonal(mode.factor) * np.linalg.norm(origin.inverse, axis=0)
        apart = all(self._dip(point, value, other) > 1 for other in self.found)
        return mode if apart and np.abs(np.log10(ratios)).max() < 2.5 else None

    def _dip(self, point: Array, value: float, mode: Mode) -> float:
        """How far the density falls below both ends, on the way from a point to a mode."""
        fractions = (1 - np.cos(np.linspace(0, np.pi, 18)[1:-1])) / 2
        return min(value, mode.value) - float(self._values(point + np.outer(fractions, mode.centre - point)).min())
