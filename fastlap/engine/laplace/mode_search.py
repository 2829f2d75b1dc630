"""The search for other modes. From each mode that matters it climbs from many starts, until no new one turns up."""

import math
from abc import ABC, abstractmethod

import numpy as np

from fastlap._core.optimise.newton import Optimum, Outcome, maximise
from fastlap._core.targets.differences import Differenced, QuickGradient
from fastlap._util.types import Array
from fastlap.engine.laplace.approximation import gaussian_at_mode
from fastlap.engine.laplace.failures import NoMode, Spike
from fastlap.engine.laplace.first_mode import end_in_support
from fastlap.engine.laplace.local_gaussian import LocalGaussian, rough_mode
from fastlap.engine.laplace.probes import probe
from fastlap.engine.laplace.quadratic import precision_if_smooth
from fastlap.engine.laplace.quasi_newton import climb
from fastlap.engine.laplace.shoulders import shoulders_under
from fastlap.engine.laplace.starts import relabellings, rises_along_rays, scattered_starts
from fastlap.engine.model.contract import Model
from fastlap.engine.progress import phase
from fastlap.engine.results.laplace import laplace_at_optimum

# Each mode adds to the cost of every importance draw. This many cover the 24 labellings of four components.
MAX_MODES = 32
# A limit on the work, which allows about 30 climbs from each of that many modes.
MAX_CLIMBS = 1000

# A point within this many sds of a known mode is in its basin: two normals that near make only one mode.
SAME_MODE = 0.5
# A start is on a spike of its own if it is that near, and yet this many nats above every known mode.
SPIKE_HEIGHT = 0.5
# A start outside the support is moved halfway to its mode up to this often. That brings 150 sds to within one.
MAX_HALVINGS = 8
# A change of labels is a symmetry if it lowers a mode by less than this many nats. The prior may favour one labelling.
SYMMETRY_LOSS = 5

# A climb by Newton's method need only show which mode it leads to. This decrement is a tenth of an sd.
CLIMB_TOLERANCE = 0.01
# Newton's method ends well within these limits if there is a smooth mode, so they only cut short the hopeless cases.
MAX_CLIMB_ITERATIONS = 40
MAX_POLISH_ITERATIONS = 30

# Where to look for a valley between two points, as shares of the way. They crowd at the ends, to see narrow modes.
VALLEY_PROBES = (1 - np.cos(np.linspace(0, np.pi, 18)[1:-1])) / 2
# The nats of valley that part two smooth modes. It need only be more than noise.
LEAST_VALLEY = 1e-3
# A rough mode has no Hessian to vouch for it, and climbs stall anywhere on a kinked ridge. So it takes a deep valley.
LEAST_ROUGH_VALLEY = 1
# If Newton's method gains this many nats and still finds no mode, the climb had stalled on a slope.
MOST_ROUGH_GAIN = 1
# A rough mode that is this many factors of ten narrower or wider than its origin is taken for an artefact: the neck of
# a funnel, or the noise of a function that has lost its digits.
MOST_ROUGH_DECADES = 2.5


class HasOtherStarts(ABC):
    """A model that knows where its other modes may lie."""

    @abstractmethod
    def other_starts(self, threads: int = 1) -> list[Array]:
        """Points on the internal scale from which to climb."""


def other_starts(model: Model, threads: int) -> list[Array]:
    return model.other_starts(threads) if isinstance(model, HasOtherStarts) else []


def modes_of(model: Model, rng: np.random.Generator, threads: int) -> list[LocalGaussian]:
    """`find_modes` from the model's own start. There are none if the density has no highest point."""
    try:
        first = LocalGaussian.of(gaussian_at_mode(model, threads))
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
    phase("Looking for other modes")
    search = _Search(model, first, rng, threads)
    modes = search.explore_all()
    if not model.traits.known_shape:
        modes = search.with_shoulders(modes)
    return _heaviest_first(modes)


def _heaviest_first(modes: list[LocalGaussian]) -> list[LocalGaussian]:
    return sorted(modes, key=lambda mode: -mode.log_mass)


class _Search:
    """The modes found so far, and the ways to add to them."""

    def __init__(self, model: Model, first: LocalGaussian, rng: np.random.Generator, threads: int) -> None:
        self._model, self._traits, self._rng, self._threads = model, model.traits, rng, threads
        self._found = [first]
        self._climbs = 0
        self._target = self._with_gradient = self._with_hessian = model.target(threads)
        if self._target.order < 2:
            self._with_hessian = Differenced(self._target, model.traits.relative_error)
        if self._target.order == 0:
            sds = first.precision.conditional_sds()
            self._with_gradient = QuickGradient(self._target, model.traits.relative_error, sds)

    def explore_all(self) -> list[LocalGaussian]:
        """Explore from each mode that matters, and return those modes, heaviest first."""
        explored: list[LocalGaussian] = []
        while True:
            ranked = _heaviest_first(self._found)
            modes = [mode for mode in ranked if mode.matters_beside(ranked[0])]
            origin = next((mode for mode in modes if mode not in explored), None)
            if origin is None or len(modes) > MAX_MODES or self._climbs >= MAX_CLIMBS:
                return modes
            self._explore(origin, is_first=not explored)
            explored.append(origin)

    def with_shoulders(self, modes: list[LocalGaussian]) -> list[LocalGaussian]:
        """The modes, then the shoulders under them, and any still wider ones under those."""
        lumps, done = list(modes), 0
        while done < len(lumps) <= MAX_MODES:
            lumps += shoulders_under(self._model, self._target, lumps[done], lumps, self._rng)
            done += 1
        return lumps

    def _explore(self, origin: LocalGaussian, is_first: bool) -> None:
        starts = list(other_starts(self._model, self._threads)) if is_first else []
        starts.extend(scattered_starts(self._target, self._traits, origin, self._found, self._rng))
        if not self._traits.modes_are_near:
            starts.extend(rises_along_rays(self._target, self._traits, origin, self._rng))
        for start in starts:
            self._climb_from(start, origin)
        if not self._traits.known_shape:
            self._add_relabelled(origin)

    def _add_relabelled(self, origin: LocalGaussian) -> None:
        """Close the set of modes under whichever changes of label leave this one about as high."""
        orders = relabellings(len(origin.centre))
        symmetries = orders[probe(self._target, origin.centre[orders]) > origin.value - SYMMETRY_LOSS]
        done = 0
        while done < len(self._found) <= MAX_MODES:
            for image in self._found[done].centre[symmetries]:
                self._add_if_new(image, origin)
            done += 1

    def _climb_from(self, start: Array, origin: LocalGaussian) -> None:
        for _ in range(MAX_HALVINGS):
            if math.isfinite(self._target(start, 0)[0]):
                break
            start = (start + origin.centre) / 2
        if self._is_known(start):
            self._add_if_spike(start)
            return
        self._climbs += 1
        if self._traits.exact_derivatives:
            optimum = maximise(
                self._with_hessian, start, CLIMB_TOLERANCE, MAX_CLIMB_ITERATIONS, lambda at, _: self._is_known(at)
            )
            end = optimum.point if optimum.outcome == Outcome.CONVERGED else None
        else:  # a Hessian by differences at every step would cost too much
            end = climb(self._with_gradient, start, origin.precision, self._is_known)
        if end is not None:
            self._add_if_new(end, origin)

    def _is_known(self, point: Array) -> bool:
        return any(mode.distance(point) < SAME_MODE for mode in self._found)

    def _add_if_spike(self, point: Array) -> None:
        """A start such as zero may sit on a spike that is too narrow to be seen from anywhere else."""
        if self._target(point, 0)[0] > max(mode.value for mode in self._found) + SPIKE_HEIGHT:
            spike = self._smooth_mode(maximise(self._with_hessian, point))
            self._found.append(spike or rough_mode(self._model, point))

    def _add_if_new(self, point: Array, origin: LocalGaussian) -> None:
        """Keep the mode at or near this point, if a valley parts it from every known one."""
        if self._is_known(point):
            return
        value = self._target(point, 0)[0]
        if not self._is_apart(point, value, LEAST_VALLEY):
            return
        optimum = maximise(self._with_hessian, point, max_iterations=MAX_POLISH_ITERATIONS)
        if mode := self._smooth_mode(optimum):
            if not self._is_known(mode.centre):
                self._found.append(mode)
        elif not self._traits.known_shape and optimum.value < value + MOST_ROUGH_GAIN:
            mode = rough_mode(self._model, point)
            decades = np.abs(np.log10(mode.precision.conditional_sds() / origin.precision.conditional_sds()))
            if decades.max() < MOST_ROUGH_DECADES and self._is_apart(point, value, LEAST_ROUGH_VALLEY):
                self._found.append(mode)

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
