"""Directions in which a posterior has a long, thin tail. A proposal covers one only if it knows it very closely.

They are the local maxima of the density on a large sphere, in coordinates where the bulk is about standard normal.
"""

import numpy as np

from fastlap._core.optimise.climbs import Climber
from fastlap._core.targets.target import Target
from fastlap._util.types import Array
from fastlap.engine.laplace.probes import probe
from fastlap.engine.model.precision import Precision

# The sphere's radius, in sds. A normal has fallen by 450 nats there, so a heavy tail stands out clearly.
RADIUS = 30.0
# A start is on the flank of a ridge if the density has fallen by less than half as much as a normal's would.
MOST_FALL = RADIUS**2 / 4
# Two directions with this cosine are the same: they part by about a tenth of an sd at that radius.
SAME_COSINE = 1 - 1e-5
# A ridge counts if the density has fallen by less than this along it. A t distribution with 28 degrees of freedom falls
# as far, and the proposal covers a tail that light without any help.
MOST_FALL_ON_RIDGE = 50
# Across a ridge the density is still about standard normal, so a climb needs only a few steps.
MAX_STEPS = 3
# A climb is on the plane that touches the sphere at its start. From an oblique one it ends a little to one side of the
# ridge, and a second climb mends that.
CLIMBS = 2


def find_ridges(
    target: Target, relative_error: float, centre: Array, precision: Precision, starts: Array, known: Array
) -> Array:
    """Unit rows, other than the `known` ones, along which the density far out is high, and locally highest.

    Those and the `starts`, from which to climb, are directions in the coordinates that this Gaussian whitens.
    """

    def falls_along(directions: Array) -> Array:
        return top - probe(target, centre + RADIUS * precision.unwhiten(directions))

    def climbed(direction: Array) -> Array:
        outwards = precision.unwhiten(direction)
        tangents = precision.dense_root().T - np.outer(direction, outwards)
        end = Climber(target, tangents, relative_error, MAX_STEPS).climb(centre + RADIUS * outwards, MAX_STEPS)
        return _unit(precision.whiten(end.point - centre))

    top = target(centre, 0)[0]
    starts, directions = _unit(starts[starts.any(axis=1)]), known
    for direction in starts[falls_along(starts) < MOST_FALL]:
        for _ in range(CLIMBS):
            direction = climbed(direction)
            is_known = np.abs(directions @ direction).max() > SAME_COSINE
            if is_known or not falls_along(direction[None])[0] < MOST_FALL_ON_RIDGE:
                break
        else:
            directions = np.vstack([directions, direction])
    return directions[len(known) :]


def _unit(rows: Array) -> Array:
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)
