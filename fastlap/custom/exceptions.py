"""Tells an exception at an absurd point from one where the posterior has mass.

Line searches, warm-up and the tails of a proposal go thousands of sds out, where a Cholesky factor fails or `math.exp`
overflows. During a run nobody knows yet where the posterior lies. So a point at which the user's function raises is
rejected, and logged. Afterwards the log is judged: if the posterior reaches up to the edge of a region that raises,
then it may go on beyond that edge, and the user gets the exception.
"""

import collections
import math
import threading
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastlap._core.targets.target import Target
from fastlap._util.lazy import cached_property
from fastlap._util.types import Array
from fastlap.custom.calls import FUNCTION_NAMES
from fastlap.engine.model.coordinates import Bounds

# The log keeps this many points of each kind, at random. If one in a hundred is near the posterior, ten of those stay.
MOST_LOGGED = 1024
# The nearest few of each kind are judged. In many dimensions the very nearest need not lie beyond the nearest edge.
MOST_JUDGED = 8
MOST_STARTS = 1000  # draws among which the nearest to a point is sought, beside the extreme ones

# An edge is out of the posterior's reach if some coordinate is this many times further from the centre than any draw.
REACH = 1.5
# Where the draws do not vary, as when a refusal leaves one point, that reach is this share of 1 + |v|.
REACH_WITHOUT_SPREAD = 0.1
# It is also out of reach if the log density on the way falls this far, which is to a thousandth, below that at the
# nearest draw and at a typical one. The latter matters in many dimensions, where the nearest may be the mode.
NEGLIGIBLE_FALL = 7
TYPICAL_DRAWS = 4
# In a funnel's neck the density is high but the mass low. There an edge needs this share of the draws near it.
NEGLIGIBLE_SHARE = 0.003
# An edge is located to this many sds. A density that vanishes only nearer to it than that has mass up to the edge.
EDGE_RESOLUTION = 0.1
MOST_BISECTIONS = 50  # after which the bracket is lost in rounding


class Kind(NamedTuple):
    """The class of an exception, and the order of the derivative that raised it."""

    name: str
    order: int

    def __str__(self) -> str:
        return f"{FUNCTION_NAMES[self.order]} raised {self.name}"


class ExceptionLog:
    """The points, on the user's scale, at which a user's functions have raised during one run.

    `python` is their target that lets no exception pass, and `start` is a point at which it had a value.
    """

    def __init__(self, python: Target, start: Array) -> None:
        self._python, self._start = python, start
        self._points: dict[Kind, set[bytes]] = collections.defaultdict(set)
        self._count = 0
        self._judge: Callable[[], None] | None = None
        self._lock = threading.Lock()

    def add(self, error: Exception, point: Array, order: int) -> None:
        """Log an exception, or raise it if the point is not to blame.

        An exception that does not come again at the same point is a timeout or a fault outside the function. One that
        comes at the start too shows that the function has stopped working.
        """
        if order > self._python.order:  # a Hessian at fixed Hypers, which only helps to choose coordinates
            return
        kind = Kind(type(error).__name__, order)
        with self._lock:
            is_new, self._count = kind not in self._points, self._count + 1
            is_due = self._count.bit_count() == 1  # at every doubling, which costs next to nothing
            points = self._points[kind]
            points.add(point.tobytes())
            if len(points) > 2 * MOST_LOGGED:
                self._points[kind] = set(_sample_of(points))
        if (is_new and not self._raises(point, order)) or (is_due and self._raises(self._start, order)):
            error.add_note(f"{kind} at {shown(point)}.")
            raise error
        if is_due and self._judge is not None:
            self._judge()

    def judge_from_now_on(self, judge: Callable[[], None]) -> None:
        """Have this called at the next exception, and again each time that the number of them has doubled."""
        self._judge, self._count = judge, 0

    def _raises(self, point: Array, order: int) -> bool:
        return isinstance(_outcome(self._python, point, order), Exception)

    @property
    def kinds(self) -> list[Kind]:
        return sorted(self._points)

    def points(self, kind: Kind) -> Array:
        """They do not depend on the order in which threads met them."""
        return np.array([np.frombuffer(point) for point in _sample_of(self._points[kind])])

    def describe(self) -> str:
        return " and ".join(map(str, self.kinds))

    def first_in_full(self) -> str:
        """A sentence on one of the exceptions, with its message and its point."""
        kind = self.kinds[0]
        point = self.points(kind)[0]
        error = _outcome(self._python, point, kind.order)
        return f"During the run {kind} at {shown(point)}, where the density was taken as zero: {error}"


def _sample_of(points: set[bytes]) -> list[bytes]:
    """Those with the least hashes, which are as good as a random sample, and the same in any order of arrival."""
    return sorted(points, key=lambda point: (zlib.crc32(point), point))[:MOST_LOGGED]


class Reach:
    """The region in which a posterior has mass, as these draws on the user's scale show it.

    `posterior` is its target on the unconstrained scale, where all the work is done. It lets no exception pass.
    """

    @np.errstate(all="ignore")
    def __init__(self, posterior: Target, bounds: Bounds, draws: Array) -> None:
        self._posterior, self._bounds = posterior, bounds
        self._points = points = self._unconstrained(draws)
        self._centre, self._sds = points.mean(axis=0), points.std(axis=0)
        varies = np.ptp(points, axis=0) > 0
        spans = REACH * np.abs(points - self._centre).max(axis=0)
        self._spans = np.where(varies, spans, REACH_WITHOUT_SPREAD * (1 + np.abs(self._centre)))
        extremes = np.unique([points.argmin(axis=0), points.argmax(axis=0)])
        self._starts = np.vstack([points[:: 1 + len(points) // MOST_STARTS], points[extremes]])

    @np.errstate(all="ignore")
    def raise_any_within(self, log: ExceptionLog) -> None:
        """Raise the user's own exception, with a note of the point, if the posterior reaches one in the log."""
        for kind in log.kinds:
            for start, end in self._nearest_pairs(log.points(kind)):
                if edge := self._edge_with_mass(start, end, min(kind.order, self._posterior.order)):
                    error, point = edge
                    error.add_note(
                        f"{kind} at {shown(self._bounds.constrain(point.copy()))}, which the posterior reaches. If the "
                        "density is zero there, return -np.inf, or declare bounds."
                    )
                    raise error

    @cached_property
    def _typical_value(self) -> float:
        """The median log density of a few draws."""
        some = self._starts[:: max(len(self._starts) // TYPICAL_DRAWS, 1)]
        outcomes = [_outcome(self._posterior, draw, 0) for draw in some]
        values = [value for value in outcomes if isinstance(value, float) and math.isfinite(value)]
        return float(np.median(values)) if values else math.inf

    def _unconstrained(self, points: Array) -> Array:
        lows, highs = self._bounds.lows, self._bounds.highs
        inside = np.clip(np.nan_to_num(points), np.nextafter(lows, highs), np.nextafter(highs, lows))
        return self._bounds.unconstrain("points", inside)

    def _nearest_pairs(self, logged: Array) -> list[tuple[Array, Array]]:
        """The logged points that lie nearest to the draws, each after its nearest draw.

        A logged point lacks the Hypers of a prior, which the function never sees. They take the draw's values.
        """
        size = logged.shape[1]
        centres = np.tile(self._bounds.constrain(self._centre.copy()), (len(logged), 1))
        ends = self._unconstrained(np.hstack([logged, centres[:, size:]]))[:, :size]
        scores, starts = ((part - self._centre[:size]) / self._spans[:size] for part in (ends, self._starts[:, :size]))
        # The squared distance |a - b|^2 is |a|^2 - 2 a.b + |b|^2, whose first term does not depend on the draw b.
        nearest = (np.square(starts).sum(axis=1) - 2 * scores @ starts.T).argmin(axis=1)
        closest = np.argsort(np.square(scores - starts[nearest]).sum(axis=1), kind="stable")[:MOST_JUDGED]
        return [(self._starts[nearest[i]], np.append(ends[i], self._starts[nearest[i], size:])) for i in closest]

    def _edge_with_mass(self, inside: Array, end: Array, order: int) -> tuple[Exception, Array] | None:
        """Bisect from a draw towards a point that raised. Give the exception at the edge, if it has mass."""
        move = end - inside
        room = self._spans - np.sign(move) * (inside - self._centre)
        outside = inside + move * min(1, np.min(room / np.abs(move)))
        error = _outcome(self._posterior, outside, order)
        if not isinstance(error, Exception):
            return None
        first = _outcome(self._posterior, inside, order)
        if isinstance(first, Exception):  # a draw from a Gaussian approximation may itself lie beyond the edge
            error, outside, inside = first, inside, self._centre
            first = _outcome(self._posterior, inside, order)
        if isinstance(first, Exception):
            return first, inside
        least = min(first, self._typical_value) - NEGLIGIBLE_FALL
        for _ in range(MOST_BISECTIONS):
            if np.all(np.abs(outside - inside) <= EDGE_RESOLUTION * self._sds):
                break
            middle = (inside + outside) / 2
            found = _outcome(self._posterior, middle, order)
            if isinstance(found, Exception):
                error, outside = found, middle
            elif found > least:
                inside, first = middle, found
            else:
                return None
        is_neck = first > self._typical_value + NEGLIGIBLE_FALL + len(inside) / 2
        return None if is_neck and self._share_near(outside) < NEGLIGIBLE_SHARE else (error, outside)

    def _share_near(self, edge: Array) -> float:
        """Of the draws, within an sd of the edge in the coordinate that it lies furthest along.

        The nearest is left out, with any copies from rejected moves. It alone is more than a negligible share of the
        few draws of a warm-up, and chance brings one there often enough.
        """
        k = np.argmax(np.abs(edge - self._centre) / self._spans)
        distances = np.abs(self._points[:, k] - edge[k])
        return float(np.mean((distances <= self._sds[k]) & (distances > distances.min())))


def _outcome(target: Target, point: Array, order: int) -> float | Exception:
    """The target's value, or the exception that it or a derivative up to this order raises."""
    try:
        return float(target(point, order)[0])
    except Exception as error:
        return error


def shown(point: Array) -> str:
    """A point in full, so that the user can call the function there."""
    return np.array2string(point, separator=", ", floatmode="unique", max_line_width=10**6)
