"""Finds bounds that a model has without declaring them, as after `if not 0 < s < 10: return -np.inf`.

A posterior that leans on such a wall is cut off there, which suits neither a proposal nor a trajectory. On the log or
logit scale of declared bounds it is smooth.
"""

import numpy as np

from fastlap._core.targets.target import Target
from fastlap._util.types import Array
from fastlap.engine.laplace.local_gaussian import LocalGaussian
from fastlap.engine.laplace.mode_search import HasOtherStarts
from fastlap.engine.laplace.probes import probe, probe_rays
from fastlap.engine.model.contract import Model
from fastlap.engine.model.coordinates import Bounds
from fastlap.engine.model.stand_in import StandIn

# A wall is sought at these many sds from the mode along each coordinate. One that is further off holds back no mass.
DISTANCES = np.array([1.0, 3, 10, 30])
# Once there is one, the rest of the box is sought this far. A ridge runs much further than one coordinate can alone.
FAR_DISTANCES = np.append(DISTANCES, [300, 3000])
# This many bisections place it to within rounding, unless it is at zero.
BISECTIONS = 60
# It must stand across the whole posterior. So the density must be zero at this many draws for each pair of these: a
# spread of the other coordinates, and a distance past the wall, both in sds.
DRAWS = 6
SPREADS = (1, 3, 10)
OVERSHOOTS = (1e-6, 0.3, 3)
# A mode that is on a wall is moved in by this share of an sd, or of the room between two walls, to start a climb.
INWARD = 0.1


class InsideWalls(StandIn, HasOtherStarts):
    """The `original` posterior, with these bounds on its internal scale. `starts` are points inside them."""

    def __init__(self, original: Model, walls: Bounds, starts: Array) -> None:
        super().__init__(original, original.traits)
        self._walls, self._starts = walls, walls.unconstrain("starts", starts)

    def around(self, model: Model) -> "InsideWalls":
        """The same bounds and starts for a model that is nearly equal to the original."""
        return InsideWalls(model, self._walls, self._walls.constrain(self._starts.copy()))

    def target(self, threads: int = 1) -> Target:
        return self._walls.around(self.original.target(threads))

    def start(self, threads: int = 1) -> Array:
        return self._starts[0].copy()

    def other_starts(self, threads: int = 1) -> list[Array]:
        return list(self._starts[1:])

    @property
    def log_constant(self) -> float:
        return self.original.log_constant

    def to_user_scale(self, points: Array) -> None:
        self.original.to_user_scale(self._walls.constrain(points))


@np.errstate(all="ignore")
def inside_walls(model: Model, modes: list[LocalGaussian], rng: np.random.Generator) -> InsideWalls | None:
    """The model with the walls around its heaviest mode declared as bounds, if there are any."""
    target, top = model.target(), modes[0]
    sds = np.sqrt(top.precision.variances())
    if (_values_along_axes(target, top.centre, sds, DISTANCES) > -np.inf).all():
        return None
    ends = _ends_of_support(target, top.centre, sds)
    centres = np.array([mode.centre for mode in modes])
    is_wall = np.isfinite(ends) & [ends[0] < centres.min(axis=0), ends[1] > centres.max(axis=0)]
    for side, i in np.argwhere(is_wall):
        is_wall[side, i] = _is_zero_beyond(target, top, ends, i, ends[side, i], sds[i] if side else -sds[i], rng)
    if not is_wall.any():
        return None
    lows, highs = np.where(is_wall, ends, [[-np.inf], [np.inf]])
    margins = INWARD * np.minimum(sds, highs - lows)
    starts = np.clip(centres, lows + margins, highs - margins)
    if not np.isfinite(probe(target, starts[:1])).all() or not ((lows < starts) & (starts < highs)).all():
        return None
    return InsideWalls(model, Bounds(lows, highs), starts)


def _values_along_axes(target: Target, centre: Array, sds: Array, distances: Array) -> Array:
    """A row for each coordinate as it falls by these many sds, and then for each as it rises."""
    return probe_rays(target, centre, np.vstack([-np.diag(sds), np.diag(sds)]), distances)


def _ends_of_support(target: Target, centre: Array, sds: Array) -> Array:
    """Where the density first is zero below the centre and above it, as each coordinate moves alone; or infinities."""
    dim = len(centre)
    steps = np.append(-sds, sds)
    is_zero = _values_along_axes(target, centre, sds, FAR_DISTANCES) == -np.inf
    rays = np.flatnonzero(is_zero.any(axis=1))
    ends = np.repeat([-np.inf, np.inf], dim)
    if len(rays):
        rows, columns = np.arange(len(rays)), rays % dim
        inside = centre[columns]
        outside = inside + steps[rays] * FAR_DISTANCES[is_zero[rays].argmax(axis=1)]
        points = np.tile(centre, (len(rays), 1))
        for _ in range(BISECTIONS):
            middle = points[rows, columns] = (inside + outside) / 2
            is_inside = np.isfinite(target.values(points))
            inside, outside = np.where(is_inside, middle, inside), np.where(is_inside, outside, middle)
        ends[rays] = outside
    return ends.reshape(2, dim)


def _is_zero_beyond(
    target: Target, top: LocalGaussian, ends: Array, i: int, end: float, outward: float, rng: np.random.Generator
) -> bool:
    """Whether coordinate i ends there wherever the others are, as it does not for `a < b`. `outward` is a signed sd."""
    spreads, overshoots = (np.repeat(grid.ravel(), DRAWS) for grid in np.meshgrid(SPREADS, OVERSHOOTS))
    offsets = top.precision.unwhiten(spreads[:, None] * rng.standard_normal((len(spreads), len(top.centre))))
    # A point that is also past another end would show nothing, so it is folded back.
    room = np.where(offsets < 0, top.centre - ends[0], ends[1] - top.centre)
    points = top.centre + np.fmod(offsets, room)
    points[:, i] = end + outward * overshoots
    return not np.isfinite(target.values(points)).any()
