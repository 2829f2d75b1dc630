"""Compares a compiled log density with the Python that it was made from. It assumes nothing about the compiler."""

import math
from dataclasses import dataclass

import numpy as np

from fastlap._core.targets.target import Target
from fastlap._util.types import Array, Mask
from fastlap.engine.model.coordinates import Bounds
from fastlap.errors import CatchUserError

FUNCTION_NAMES = ("logp", "grad", "hess")

# Each point costs a call of the Python function, which may be a hundred times slower than the compiled one. These
# counts keep a comparison to about a hundred calls, a small share of any fit.
MOST_DRAWS = 32
FAR_POINTS = 12
NEAR_DERIVATIVE_POINTS = 8
FAR_DERIVATIVE_POINTS = 4
CANDIDATES_PER_DRAW = 100  # among which each of those draws is picked, so that picking takes no time either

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


@dataclass
class Comparison:
    """Both targets, and all points, are on the user's scale. `relative_error` is that of their values."""

    compiled: Target
    python: Target
    bounds: Bounds
    relative_error: float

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
            with CatchUserError() as compiled_call:
                value = self.compiled(point, 0)[0]
            if compiled_call.error is not None:  # which the Python function raised, as it runs where the other fails
                continue
            with CatchUserError() as python_call:
                expected = self.python(point, 0)[0]
            if python_call.error is not None:
                if index < len(near):  # further out, an exception would not have been met
                    return _described("logp", point, f"{value:.8g}", f"raises {type(python_call.error).__name__}")
                continue
            highest = max(highest, expected) if np.isfinite(expected) else highest
            if self._values_differ(point, value, expected, highest):
                return _described("logp", point, f"{value:.8g}", f"gives {expected:.8g}")
        # Derivatives only steer the search and the chains, so they matter near the posterior alone.
        some = np.vstack([_thinned(near, NEAR_DERIVATIVE_POINTS), far[:FAR_DERIVATIVE_POINTS]])
        return self._derivative_difference(some) if self.compiled.order else None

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

    def _values_differ(self, point: Array, value: float, expected: float, highest: float) -> bool:
        if not (np.isfinite(value) and np.isfinite(expected)):  # every such value is a density of zero
            return bool(np.isfinite(value) or np.isfinite(expected))
        rounding = max(SUM_ROUNDING, ROUNDING_ERRORS * self.relative_error) * abs(expected)
        excess = abs(value - expected) - TOLERANCE - FALL_TOLERANCE * (highest - expected) - rounding
        if excess <= 0:
            return False
        noise = np.inf
        with CatchUserError():
            noise = np.ptp(np.append(self.python.values(np.outer(NUDGES, point)), expected))
        return bool(excess > NOISE_MARGIN * noise)

    def _derivative_difference(self, points: Array) -> str | None:
        pairs = []
        for point in points:
            with CatchUserError():
                self.python(point, 0)  # an exception in logp itself has been judged already
                found = self.compiled(point, self.compiled.order)
                with CatchUserError() as python_call:
                    pairs.append((point, found, self.python(point, self.compiled.order)))
                if python_call.error is not None:
                    return _described("derivative", point, "a value", f"raises {type(python_call.error).__name__}")
        # A gradient vanishes at the mode, so each entry is judged against its typical size over the points.
        slopes = np.median(np.nan_to_num(np.abs([expected[1] for *_, expected in pairs])), axis=0) if pairs else 0
        for point, found, expected in pairs:
            for order in range(1, self.compiled.order + 1):
                sizes = slopes if order == 1 else _entry_sizes(expected[2])
                tolerance = max(TOLERANCE, ROUNDING_ERRORS * self.relative_error)
                close = np.isclose(found[order], expected[order], tolerance, tolerance * sizes, equal_nan=True)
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


def _described(name: str, point: Array, compiled: str, python: str) -> str:
    place = np.array2string(point, precision=4, threshold=8, max_line_width=1000)
    return (
        f"the compiled {name} gives {compiled} at {place}, where Python {python}. "
        "The usual cause is arithmetic on integers, booleans or float32; convert them to float."
    )
