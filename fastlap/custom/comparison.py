"""Compares a compiled log density with the Python that it was made from. It assumes nothing about the compiler."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastlap._core.targets.target import Target
from fastlap._util.types import Array, Mask
from fastlap.custom.calls import FUNCTION_NAMES
from fastlap.custom.functions import OnException
from fastlap.engine.model.coordinates import Bounds

# Each point costs a call of the Python function, which may be a hundred times slower than the compiled one. These
# counts keep a comparison to about a hundred calls, a small share of any fit.
MOST_DRAWS = 32
FAR_POINTS = 12
NEAR_DERIVATIVE_POINTS = 8
FAR_DERIVATIVE_POINTS = 4
CANDIDATES_PER_DRAW = 100  # among which each of those draws is picked, so that picking takes no time either

# Numba's arithmetic differs from Python's in these ways, and a record can differ only in these others.
NUMBA_CAUSE = "The usual cause is arithmetic on integers, booleans or float32; convert them to float."
RECORD_CAUSE = "The usual causes are random numbers, and state that is kept between calls; take those out."

NEAR_FACTOR = 1.5  # draws are moved outwards by this, to where a sampler's proposals land
FAR_FACTORS = (3, 100)  # and by factors in this range, to where the compiled function may have lost mass
RADII = np.geomspace(0.03, 100, FAR_POINTS)  # of the scatter about a single point, relative to 1 + |point|

# A difference of this in the log density moves no probability by more than that share of itself. Derivatives are held
# to the same figure, relatively.
TOLERANCE = 1e-4
FALL_TOLERANCE = 1e-5  # far below the highest value met, a difference may be larger by this share of the fall
SUM_ROUNDING = 1e-12  # the relative error of a long sum, which depends on the order of its terms
ROUNDING_ERRORS = 100  # how many roundings in the function's own precision may add up, if that is coarser
NUDGES = 1 + 1e-14 * np.array([-2, -1, 1, 2])  # a function's change over these shows its own rounding noise
NOISE_MARGIN = 10  # four nudges can understate that noise severalfold
ZERO_BY_ROUNDING = 1.0  # a probability whose log is this uncertain has no digit left, and may have been rounded to zero

# A record's own solver differs from SciPy's by SciPy's error. At the draws of three small models, the gap in the log
# density was at most 1e-5 for odeint, 0.01 for Radau at its default tolerance, and 0.4 for BDF at its own.
SOLVER_SPOT_GAP = 0.01  # a larger gap at any point has the gaps measured at SOLVER_DRAWS draws
SOLVER_DRAWS = 64  # which gives their root mean square to about a tenth
# No mean moves by more sds than the gaps' root mean square, so this is under a third of the promised error.
SOLVER_GAP = 0.03
SOLVER_CAUSE = "SciPy's solver is that far from the exact solution. Give it a smaller rtol and atol."


def tolerance(value: float, relative_error: float) -> float:
    """How far apart two computations of a log density of this size may be."""
    return TOLERANCE + max(SUM_ROUNDING, ROUNDING_ERRORS * relative_error) * abs(value)


@dataclass
class Comparison:
    """Both targets, and all points, are on the user's scale. `relative_error` is that of their values.

    Compiled code may give NaN where Python raises. Both are a density of zero, but `on_exception` hears of it.
    """

    compiled: Target
    python: Target
    bounds: Bounds
    relative_error: float
    on_exception: OnException | None

    @np.errstate(all="ignore")
    def difference(self, points: Array) -> str | None:
        """Describe the first difference at or around these points, if there is one.

        The points are draws from the posterior, or else a single one, such as the start.
        """
        inside = points[self._is_inside(points)]
        if not len(inside):
            return None
        near, far = (self.bounds.constrain(part) for part in self._probes(self.bounds.unconstrain("points", inside)))
        near, far = near[self._is_inside(near)], far[self._is_inside(far)]
        highest = -np.inf
        for index, point in enumerate([*near, *far]):
            try:
                value = self.compiled(point, 0)[0]
            except Exception:  # which the Python function raised, as it runs where the other fails
                continue
            try:
                expected = self.python(point, 0)[0]
            except Exception as error:
                if index >= len(near):  # so far out, the density is of no account
                    continue
                if np.isfinite(value):
                    return _described("logp", point, f"{value:.8g}", f"raises {type(error).__name__}")
                if self.on_exception is not None:
                    self.on_exception(error, point, 0)
                continue
            highest = max(highest, expected) if np.isfinite(expected) else highest
            if self._values_differ(point, value, expected, FALL_TOLERANCE * (highest - expected)):
                return _described("logp", point, f"{value:.8g}", f"gives {expected:.8g}")
        # Derivatives only steer the search and the chains, so they matter near the posterior alone.
        some = np.vstack([_thinned(near, NEAR_DERIVATIVE_POINTS), far[:FAR_DERIVATIVE_POINTS]])
        return self._derivative_difference(some) if self.compiled.order else None

    @np.errstate(all="ignore")
    def spot_difference(
        self, points: Array, count: int, has_own_solver: bool, pythons_error: Callable[[Array], float]
    ) -> str | None:
        """Describe the first difference in value at a few of these points: the first, and then the most extreme.

        With a solver of its own, the compiled function may differ by too little to move the posterior. It may also
        differ by `pythons_error` at the point, which is asked for only then.
        """
        draws, points = points, _first_and_extreme(points, count)
        points = points[self._is_inside(points)]
        is_known_to_repeat = False
        for point, value in zip(points, self.compiled.values(points).tolist(), strict=True):
            try:
                expected = self.python(point, 0)[0]
            except Exception as error:
                if math.isfinite(value):
                    return _described("logp", point, f"{value:.8g}", f"raises {type(error).__name__}", RECORD_CAUSE)
                continue
            # Noise would pass for rounding error below, and so would be frozen at one of its values.
            if not is_known_to_repeat and not _are_same(value, expected):
                again, is_known_to_repeat = self.python(point, 0)[0], True
                if not _are_same(again, expected):
                    return f"logp gave {expected!r} and then {again!r} at {_abridged(point)}. {RECORD_CAUSE}"
            if self._values_differ(point, value, expected, SOLVER_SPOT_GAP if has_own_solver else 0):
                gap = ZERO_BY_ROUNDING if expected == -math.inf else abs(value - expected)
                if math.isfinite(value) and gap < pythons_error(point):
                    continue
                if has_own_solver and math.isfinite(value - expected):
                    return self._solver_difference(_thinned(draws[self._is_inside(draws)], SOLVER_DRAWS))
                return _described("logp", point, f"{value:.8g}", f"gives {expected:.8g}", RECORD_CAUSE)
        return None

    def _solver_difference(self, draws: Array) -> str | None:
        values, expected = self.compiled.values(draws), self.python.values(draws)
        gaps = np.where(np.isfinite(values) | np.isfinite(expected), values - expected, 0)
        typical = math.sqrt(np.mean(gaps**2))
        if typical <= SOLVER_GAP:
            return None
        return f"the compiled logp differs from Python's by about {typical:.2g} at the draws. {SOLVER_CAUSE}"

    def _is_inside(self, points: Array) -> Mask:
        return np.all((self.bounds.lows < points) & (points < self.bounds.highs), axis=1)

    def _probes(self, points: Array) -> tuple[Array, Array]:
        """Points near these and far from them, on the unconstrained scale. Each set starts with its nearest."""
        if len(points) == 1:
            noise = np.random.default_rng(0).standard_normal((len(RADII), points.shape[1]))
            offsets = RADII[:, None] * noise * (1 + np.abs(points))
            offsets[:, self.bounds.bounded] = np.arcsinh(offsets[:, self.bounds.bounded])  # these are logs already
            return points, points + np.hstack([offsets, -offsets]).reshape(-1, points.shape[1])
        # A branch on a threshold shows first at the draws that are most extreme in some coordinate.
        extremes = points[np.unique([points.argmin(axis=0), points.argmax(axis=0)])]
        draws, centre = np.unique(np.vstack([_spread(points), extremes]), axis=0), points.mean(axis=0)
        factors = np.geomspace(*FAR_FACTORS, min(FAR_POINTS, len(points) // 2))[:, None]
        far = centre + factors * np.resize(extremes - centre, (len(factors), len(centre)))
        return np.vstack([points[:1], draws, centre + NEAR_FACTOR * (draws - centre)]), far

    def _values_differ(self, point: Array, value: float, expected: float, allowance: float) -> bool:
        if not (np.isfinite(value) and np.isfinite(expected)):  # every such value is a density of zero
            return bool(np.isfinite(value) or np.isfinite(expected))
        excess = abs(value - expected) - tolerance(expected, self.relative_error) - allowance
        if excess <= 0:
            return False
        noise = np.inf
        with contextlib.suppress(Exception):
            noise = np.ptp(np.append(self.python.values(np.outer(NUDGES, point)), expected))
        return bool(excess > NOISE_MARGIN * noise)

    def _derivative_difference(self, points: Array) -> str | None:
        pairs = []
        for point in points:
            try:
                self.python(point, 0)
                found = self.compiled(point, self.compiled.order)
            except Exception:  # one in logp has been judged already, and one that both raise is no difference
                continue
            try:
                pairs.append((point, found, self.python(point, self.compiled.order)))
            except Exception as error:
                return _described("derivative", point, "a value", f"raises {type(error).__name__}")
        # A gradient vanishes at the mode, so each entry is judged against its typical size over the points.
        slopes = np.median(np.nan_to_num(np.abs([expected[1] for *_, expected in pairs])), axis=0) if pairs else 0
        for point, found, expected in pairs:
            for order in range(1, self.compiled.order + 1):
                sizes = slopes if order == 1 else _entry_sizes(expected[2])
                share = max(TOLERANCE, ROUNDING_ERRORS * self.relative_error)
                close = np.isclose(found[order], expected[order], share, share * sizes, equal_nan=True)
                if not close.all():
                    index = tuple(np.argwhere(~close)[0].tolist())
                    name = f"{FUNCTION_NAMES[order]}{list(index)}"
                    return _described(name, point, f"{found[order][index]:.8g}", f"gives {expected[order][index]:.8g}")
        return None


def _entry_sizes(hessian: Array) -> Array:
    """The size that each entry of a Hessian would have under perfect correlation."""
    roots = np.sqrt(np.abs(np.diagonal(hessian)))
    return np.outer(roots, roots)


def _spread(points: Array) -> Array:
    """Pick up to MOST_DRAWS points, at even steps across the range of each coordinate in turn."""
    if len(points) <= MOST_DRAWS:
        return points
    points, steps = _thinned(points, CANDIDATES_PER_DRAW * MOST_DRAWS), np.arange(MOST_DRAWS)
    columns = points[:, steps % points.shape[1]]
    goals = columns.min(axis=0) + np.ptp(columns, axis=0) * (steps + 0.5) / MOST_DRAWS
    return points[np.abs(columns - goals).argmin(axis=0)]


def _thinned(points: Array, most: int) -> Array:
    return points[:: max(math.ceil(len(points) / most), 1)]


def _first_and_extreme(points: Array, count: int) -> Array:
    """The first point, and then those that are least or greatest in some coordinate, the furthest out first."""
    if len(points) <= count:
        return points
    columns = np.ascontiguousarray(points.T)
    extremes = np.array([columns.argmin(axis=1), columns.argmax(axis=1)])
    lows, highs = columns[np.arange(len(columns)), extremes]
    # The further an end lies from the mean, as a share of the range, the longer is that tail.
    shares = np.abs([lows, highs] - columns.mean(axis=1)) / (highs - lows)
    ranked = extremes.ravel()[np.argsort(-shares.ravel(), kind="stable")].tolist()
    others = range(0, len(points), len(points) // count)
    return points[list(dict.fromkeys([0, *ranked, *others]))[:count]]


def _are_same(first: float, second: float) -> bool:
    if not (math.isfinite(first) or math.isfinite(second)):
        return True
    return math.isclose(first, second, rel_tol=SUM_ROUNDING, abs_tol=SUM_ROUNDING)


def _abridged(point: Array) -> str:
    return np.array2string(point, precision=4, threshold=8, max_line_width=1000)


def _described(name: str, point: Array, compiled: str, python: str, cause: str = NUMBA_CAUSE) -> str:
    return f"the compiled {name} gives {compiled} at {_abridged(point)}, where Python {python}. {cause}"
