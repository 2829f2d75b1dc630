"""The search for other modes. From each mode that matters it climbs from many starts, until no new one turns up.

Most climbs only lead back to where they came from, and each takes hundreds of calls. So every start is first given a
few steps. Those that are then beyond a valley are followed to the top first, and the rest while an allowance lasts.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastlap._core.optimise.climbs import CALLS_PER_GRADIENT, Basins, Climb, Climber, Ending
from fastlap._core.optimise.newton import Optimum, Outcome, maximise
from fastlap._core.targets.differences import Differenced
from fastlap._core.targets.target import Target
from fastlap._util.types import Array, Mask
from fastlap.engine.laplace.approximation import gaussian_at_mode
from fastlap.engine.laplace.failures import NoMode, Spike
from fastlap.engine.laplace.local_gaussian import LocalGaussian, rough_mode
from fastlap.engine.laplace.probes import probe, probe_rays
from fastlap.engine.laplace.quadratic import precision_if_smooth
from fastlap.engine.laplace.shoulders import shoulders_under
from fastlap.engine.laplace.starts import relabellings, rises_along_rays, scattered_starts
from fastlap.engine.laplace.summit import end_in_support
from fastlap.engine.model.contract import Model
from fastlap.engine.model.protocols import RunsUserCode
from fastlap.engine.progress import phase
from fastlap.engine.results.laplace import laplace_at_optimum

# Each mode adds to the cost of every importance draw. This many cover the 24 labellings of four components.
MAX_MODES = 32
# A limit on the work, which allows about 30 climbs from each of that many modes.
MAX_CLIMBS = 1000

# From each mode, the rays may take this many calls of the target, and so may the climbs that show no sign of another
# mode. At ten coordinates that is an eighth of what importance sampling takes at the least.
LEAST_ALLOWANCE = 500
ALLOWANCE_PER_COORDINATE = 50
# Climbs from beyond a valley, with Newton's method at their tops, may take this many allowances from each mode. Once a
# second mode is known to matter, others are likely, and every part of the search may take as many.
AMPLE_ALLOWANCES = 4
# No further mode is explored once the climbs have taken this many in all.
MAX_ALLOWANCES = 60
# A compiled target gets more calls if they take no longer than this: for an allowance, about a third of the quickest
# fit; and in all, a wait that is hardly noticed.
SPARE_NANOSECONDS = 1e6
SPARE_NANOSECONDS_IN_ALL = 3e8
# Compiled code of unknown cost is taken to need this long for a value, as a small model does.
USUAL_NANOSECONDS = 100
# Every start gets this many steps. The first brings a start to the mode of a normal that is as wide as the origin, and
# the second allows for other widths.
SCOUTING_STEPS = 2
# A climb that has not settled after this many steps is taken to lead nowhere.
MAX_CLIMB_STEPS = 200
# One that settles this many nats below the highest mode is not polished. No width could give it any mass, not even ten
# million sds in each coordinate, and a function is often slowest and noisiest in such places.
HOPELESS_FALL = 1000
HOPELESS_FALL_PER_COORDINATE = 16

# A point within this many sds of a known mode is in its basin: two normals that near make only one mode.
SAME_MODE = 0.5
# A start is on a spike of its own if it is that near, and yet this many nats above every known mode.
SPIKE_HEIGHT = 0.5
# A start outside the support is moved halfway to its mode up to this often. That brings 150 sds to within one.
MAX_HALVINGS = 8
# A change of labels is a symmetry if it lowers a mode by less than this many nats. The prior may favour one labelling.
SYMMETRY_LOSS = 5
# A mode within this many nats of another in both height and mass is its mirror image, with the same surroundings.
MIRROR_IMAGE = 1e-4

# A climb by Newton's method need only show which mode it leads to. This decrement is a tenth of an sd.
CLIMB_TOLERANCE = 0.01
# Past this many coordinates a Hessian costs as much as several gradients, and quasi-Newton steps climb for less.
MAX_NEWTON_DIM = 64
# Newton's method ends well within these limits if there is a smooth mode, so they only cut short the hopeless cases.
MAX_CLIMB_ITERATIONS = 40
MAX_POLISH_ITERATIONS = 30

# Where to look for a valley between two points, as shares of the way. They crowd at the ends, to see narrow modes.
VALLEY_PROBES = (1 - np.cos(np.linspace(0, np.pi, 18)[1:-1])) / 2
# The same for a climb that has only begun. There is one for each start, so they are fewer.
SCOUTING_PROBES = np.arange(1, 8) / 8
# The nats of valley that part two smooth modes. It need only be more than noise.
LEAST_VALLEY = 1e-3
# A rough mode has no Hessian to vouch for it, and climbs stall anywhere on a kinked ridge. So it takes a deep valley.
LEAST_ROUGH_VALLEY = 1
# If Newton's method gains this many nats and still finds no mode, the climb had stalled on a slope.
MOST_ROUGH_GAIN = 1
# A rough mode that is this many factors of ten narrower or wider than its origin is taken for an artefact: the neck of
# a funnel, or the noise of a function that has lost its digits.
MOST_ROUGH_DECADES = 2.5


class Sources(NamedTuple):
    """What may give a posterior another mode that matters."""

    likelihood: bool = True
    prior: bool = True  # by its heavy tails, or by its conflict with the data


class HasOtherStarts(ABC):
    """A model that knows where its other modes may lie."""

    @abstractmethod
    def other_starts(self, threads: int = 1) -> list[Array]:
        """Points on the internal scale from which to climb."""

    def sources_of_modes(self, first: LocalGaussian) -> Sources:
        """What this first mode does not rule out. Without the prior, no other start and no ray is tried."""
        return Sources()

    def searched_target(self, first: LocalGaussian, threads: int) -> Target | None:
        """A target that spares the search some far points at which the model's own may be very slow."""
        return None


def other_starts(model: Model, threads: int) -> list[Array]:
    return model.other_starts(threads) if isinstance(model, HasOtherStarts) else []


def modes_of(
    model: Model, rng: np.random.Generator, threads: int, is_proper: Callable[[], bool] = lambda: False
) -> list[LocalGaussian]:
    """`find_modes` from the model's own start. There are none if the density has no highest point.

    `is_proper` is as for `gaussian_at_mode`.
    """
    try:
        first = LocalGaussian.of(gaussian_at_mode(model, threads, is_proper))
    except Spike:
        return []
    except NoMode as error:
        first = rough_mode(model, end_in_support(model.target(), error.partial))
        if not math.isfinite(first.value):
            return []
    return find_modes(model, first, rng, threads)


@np.errstate(all="ignore")
def find_modes(model: Model, first: LocalGaussian, rng: np.random.Generator, threads: int) -> list[LocalGaussian]:
    """The modes and shoulders that matter, heaviest first. More than MAX_MODES means that the search was cut short."""
    if model.traits.log_concave:
        return [first]
    sources = model.sources_of_modes(first) if isinstance(model, HasOtherStarts) else Sources()
    if not any(sources):
        return [first]
    phase("Looking for other modes")
    search = _Search(model, first, sources, rng, threads)
    modes = search.explore_all()
    if not model.traits.known_shape:
        modes = search.with_shoulders(modes)
    return _heaviest_first(modes)


def _heaviest_first(modes: list[LocalGaussian]) -> list[LocalGaussian]:
    return sorted(modes, key=lambda mode: -mode.log_mass)


def _allowances(model: Model) -> tuple[float, float]:
    """The calls for each part of the search from one mode, and for all its climbs. A known shape has few starts."""
    traits = model.traits
    if traits.known_shape:
        return math.inf, math.inf
    nanoseconds = traits.nanoseconds
    if not nanoseconds:
        nanoseconds = USUAL_NANOSECONDS if isinstance(model, RunsUserCode) and model.compiled else math.inf
    least = max(LEAST_ALLOWANCE, ALLOWANCE_PER_COORDINATE * model.coordinates.dim)
    each = max(least, SPARE_NANOSECONDS / nanoseconds)
    return each, max(MAX_ALLOWANCES * least, SPARE_NANOSECONDS_IN_ALL / nanoseconds)


def _calls_per_hessian(target: Target) -> int:
    """About what `Differenced` takes: four values for each pair of coordinates, or two gradients for each one."""
    return 2 * CALLS_PER_GRADIENT * target.dim if target.order else 2 * target.dim * (target.dim + 2)


def _is_mirror_image(mode: LocalGaussian, other: LocalGaussian) -> bool:
    return max(abs(mode.value - other.value), abs(mode.log_mass - other.log_mass)) < MIRROR_IMAGE


class _Search:
    """The modes found so far, and the ways to add to them."""

    def __init__(
        self, model: Model, first: LocalGaussian, sources: Sources, rng: np.random.Generator, threads: int
    ) -> None:
        self._sources = sources
        self._model, self._traits, self._rng, self._threads = model, model.traits, rng, threads
        self._found: list[LocalGaussian] = []
        self._images: list[LocalGaussian] = []  # those that are another's exact image under a change of labels
        self._basins = Basins(len(first.centre), SAME_MODE)
        self._add(first)
        self._allowance, self._max_calls = _allowances(model)
        self._climbs = self._calls = 0
        own = model.searched_target(first, threads) if isinstance(model, HasOtherStarts) else None
        self._target = self._with_hessian = own or model.target(threads)
        if self._target.order < 2:
            self._with_hessian = Differenced(self._target, model.traits.relative_error)

    def explore_all(self) -> list[LocalGaussian]:
        """Explore from each mode that matters, and return those modes, heaviest first."""
        explored: list[LocalGaussian] = []
        while True:
            ranked = _heaviest_first(self._found)
            modes = [mode for mode in ranked if mode.matters_beside(ranked[0])]
            origin = next((mode for mode in modes if mode not in explored + self._images), None)
            is_spent = self._climbs >= MAX_CLIMBS or self._calls >= self._max_calls
            if origin is None or len(modes) > MAX_MODES or is_spent:
                return modes
            self._explore(origin, self._allowance * (AMPLE_ALLOWANCES if len(modes) > 1 else 1), is_first=not explored)
            explored.append(origin)

    def with_shoulders(self, modes: list[LocalGaussian]) -> list[LocalGaussian]:
        """The modes, then the shoulders under them, and any still wider ones under those."""
        lumps, done = list(modes), 0
        while done < len(lumps) <= MAX_MODES:
            lumps += shoulders_under(self._model, self._target, lumps[done], lumps, self._rng)
            done += 1
        return lumps

    def _explore(self, origin: LocalGaussian, allowance: float, is_first: bool) -> None:
        starts = list(other_starts(self._model, self._threads)) if is_first and self._sources.prior else []
        starts += scattered_starts(self._target, self._traits, origin, self._found, allowance, self._rng)
        rises: list[Array] = []
        if self._sources.prior and not self._traits.modes_are_near:
            rises = rises_along_rays(self._target, self._traits, origin, allowance, self._rng)
        if self._traits.exact_derivatives and len(origin.centre) <= MAX_NEWTON_DIM:
            for start in starts + rises:
                self._climb_by_newton(start, origin)
        else:  # a Hessian at every step would cost too much
            self._climb_by_bfgs(starts, rises, origin, allowance)
        if not self._traits.known_shape:
            self._add_relabelled(origin)

    def _add_relabelled(self, origin: LocalGaussian) -> None:
        """Close the set of modes under whichever changes of label leave this one about as high."""
        orders = relabellings(len(origin.centre))
        symmetries = orders[probe(self._target, origin.centre[orders]) > origin.value - SYMMETRY_LOSS]
        if len(symmetries) == 1:  # the identity
            return
        sources, done = [mode for mode in self._found if mode.matters_beside(origin)], 0
        while done < len(sources) <= MAX_MODES:
            for image in sources[done].centre[symmetries]:
                count = len(self._found)
                self._add_if_new(image, origin)
                sources += self._found[count:]
                self._images += [mode for mode in self._found[count:] if _is_mirror_image(mode, sources[done])]
            done += 1

    def _climb_by_newton(self, start: Array, origin: LocalGaussian) -> None:
        if (point := self._usable_start(start, origin)) is not None:
            self._climbs += 1
            optimum = maximise(
                self._with_hessian, point, CLIMB_TOLERANCE, MAX_CLIMB_ITERATIONS, lambda at, _: at in self._basins
            )
            if optimum.outcome == Outcome.CONVERGED:
                self._add_if_new(optimum.point, origin)

    def _climb_by_bfgs(self, starts: list[Array], rises: list[Array], origin: LocalGaussian, allowance: float) -> None:
        """The `rises` are known to lie beyond a valley. The other starts are scouted, to see whether they do."""
        axes = origin.precision.dense_root().T
        climber = Climber(self._target, axes, self._traits.relative_error, MAX_CLIMB_STEPS, self._basins)
        scouts = [self._climb(climber, start, origin, SCOUTING_STEPS) for start in starts]
        points = np.array([scout.point for scout in scouts if scout]).reshape(-1, len(axes))
        is_beyond = self._is_beyond_valley(points, np.array([scout.value for scout in scouts if scout]), origin)
        beyond = np.vstack([*rises, points[is_beyond]])
        if len(beyond):
            beyond = beyond[np.argsort(-probe(self._target, beyond))]
        for group, calls in [(beyond, AMPLE_ALLOWANCES * self._allowance), (points[~is_beyond], allowance)]:
            limit = self._calls + calls
            for start in group:
                if self._calls >= limit:
                    break
                top = self._climb(climber, start, origin, MAX_CLIMB_STEPS)
                if top and top.ending == Ending.SETTLED and not self._is_hopeless(top):
                    self._add_if_new(top.point, origin)

    def _climb(self, climber: Climber, start: Array, origin: LocalGaussian, steps: int) -> Climb | None:
        """Where these steps lead, unless that is to a known mode or nowhere."""
        if (point := self._usable_start(start, origin)) is None:
            return None
        past_calls = climber.calls
        climb = climber.climb(point, steps)
        self._calls += climber.calls - past_calls
        self._climbs += steps == MAX_CLIMB_STEPS
        return None if climb.ending in (Ending.KNOWN, Ending.LOST) else climb

    def _is_hopeless(self, top: Climb) -> bool:
        fall = max(mode.value for mode in self._found) - top.value
        return not self._traits.known_shape and fall > HOPELESS_FALL + HOPELESS_FALL_PER_COORDINATE * len(top.point)

    def _is_beyond_valley(self, points: Array, values: Array, origin: LocalGaussian) -> Mask:
        """For each point, whether the density ever rises on the way there from the origin."""
        on_the_way = probe_rays(self._target, origin.centre, points - origin.centre, SCOUTING_PROBES)
        rises = np.diff(np.column_stack([on_the_way, values]), prepend=origin.value)
        return np.count_nonzero(rises > LEAST_VALLEY, axis=1) > 0

    def _usable_start(self, start: Array, origin: LocalGaussian) -> Array | None:
        """The start, moved into the support if need be; or None if it is in a known basin."""
        for _ in range(MAX_HALVINGS):
            if math.isfinite(self._target(start, 0)[0]):
                break
            start = (start + origin.centre) / 2
        if start in self._basins:
            self._add_if_spike(start)
            return None
        return start

    def _add(self, mode: LocalGaussian) -> None:
        self._found.append(mode)
        self._basins.add(mode.centre, mode.precision.dense_root())

    def _add_if_spike(self, point: Array) -> None:
        """A start such as zero may sit on a spike that is too narrow to be seen from anywhere else."""
        if self._target(point, 0)[0] > max(mode.value for mode in self._found) + SPIKE_HEIGHT:
            self._add(self._smooth_mode(maximise(self._with_hessian, point)) or rough_mode(self._model, point))

    def _add_if_new(self, point: Array, origin: LocalGaussian) -> None:
        """Keep the mode at or near this point, if a valley parts it from every known one."""
        if point in self._basins:
            return
        value = self._target(point, 0)[0]
        if not self._is_apart(point, value, LEAST_VALLEY):
            return
        optimum = maximise(self._with_hessian, point, max_iterations=MAX_POLISH_ITERATIONS)
        self._calls += (1 + optimum.iterations) * _calls_per_hessian(self._target)
        if mode := self._smooth_mode(optimum):
            if mode.centre not in self._basins:
                self._add(mode)
        elif not self._traits.known_shape and optimum.value < value + MOST_ROUGH_GAIN:
            mode = rough_mode(self._model, point)
            decades = np.abs(np.log10(mode.precision.conditional_sds() / origin.precision.conditional_sds()))
            if decades.max() < MOST_ROUGH_DECADES and self._is_apart(point, value, LEAST_ROUGH_VALLEY):
                self._add(mode)

    def _smooth_mode(self, optimum: Optimum) -> LocalGaussian | None:
        """Laplace's Gaussian where Newton's method ended, if that is a quadratic maximum."""
        precision = precision_if_smooth(self._model, self._with_hessian, optimum)
        if precision is None:
            return None
        return LocalGaussian.of(laplace_at_optimum(self._model, optimum, precision))

    def _is_apart(self, point: Array, value: float, depth: float) -> bool:
        """Whether the density falls this far below both ends, on the way from the point to each known mode."""
        for mode in self._found:
            lowest = probe(self._target, point + np.outer(VALLEY_PROBES, mode.centre - point)).min()
            if not min(value, mode.value) - lowest > depth:
                return False
        return True
