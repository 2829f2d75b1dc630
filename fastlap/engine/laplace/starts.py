"""Points from which a climb may reach a new mode: scattered ones, rises along rays, and images under symmetries."""

from collections.abc import Iterator

import numpy as np

from fastlap._core.targets.target import Target
from fastlap._util.types import Array, Indices
from fastlap.engine.laplace.local_gaussian import LocalGaussian
from fastlap.engine.laplace.probes import probe
from fastlap.engine.model.contract import Traits

# These numbers trade the reach of the search against its cost. No value of them can guarantee that all modes are found.

# Scattered starts lie this many sds from a mode, in each coordinate. A model of known shape names its own starts, and
# so needs few. For any other the scales are close together near the mode, where neighbours are most common.
SCATTER_IF_KNOWN_SHAPE = (4, 16)
SCATTER = (2, 4, 6, 10, 15, 25, 50, 150)
# Points that are screened at each scale for a promising start. Their values cost about as much as one climb.
CANDIDATES = 96
# A candidate is promising if the target there is this many nats above what the known modes explain.
LEAST_EXCESS = 1

# Distances along a ray, in sds. Each is 15% past the last, so a mode is seen if it is not far narrower than that gap.
RADII = np.geomspace(1.5, 1500, 50)
# Rays are drawn at random up to this many, so that their number does not grow with the dimension.
MAX_RAYS = 64
# A costly target gets only as many rays as take about this long.
MAX_SCAN_NANOSECONDS = 3e8
# A ray that parts from another by less than this many sds per sd would repeat it.
SAME_RAY = 0.1

# The largest mixture whose labels are switched. One with more has far too many modes to cover in any case.
MAX_LABELS = 8
# A mixture's component is taken to have at most this many parameters, as a bivariate normal with its weight has.
MAX_PARAMETERS_PER_LABEL = 6


def scattered_starts(
    target: Target, traits: Traits, origin: LocalGaussian, known: list[LocalGaussian], rng: np.random.Generator
) -> Iterator[Array]:
    """A pair of opposite points at each scale. A target of unknown shape gets screened and mirrored points too."""
    for scale in SCATTER_IF_KNOWN_SHAPE if traits.known_shape else SCATTER:
        offset = scale * origin.precision.unwhiten(rng.standard_normal(len(origin.centre)))
        yield origin.centre + offset
        yield origin.centre - offset
        if not traits.known_shape:
            scores = scale * rng.standard_normal((CANDIDATES, len(origin.centre)))
            yield from _promising(target, origin.centre + origin.precision.unwhiten(scores), known)
    if not traits.known_shape:  # the usual symmetries, of signs and of labels
        yield -origin.centre
        yield origin.centre[::-1].copy()


def _promising(target: Target, candidates: Array, known: list[LocalGaussian]) -> Iterator[Array]:
    """Among the candidates that the known modes do not explain, the least explained one and the highest."""
    values = probe(target, candidates)
    excess = values - np.max([mode.log_density(candidates) for mode in known], axis=0)
    if excess.max() > LEAST_EXCESS:
        highest = np.where(excess > LEAST_EXCESS, values, -np.inf).argmax()
        yield from candidates[np.unique([excess.argmax(), highest])]


def rises_along_rays(
    target: Target, traits: Traits, origin: LocalGaussian, rng: np.random.Generator
) -> Iterator[Array]:
    """On each ray from a mode, the highest point at which the density has begun to rise again."""
    nanoseconds_per_ray = 1 + 2 * len(RADII) * traits.nanoseconds
    count = min(MAX_RAYS, 1 + int(MAX_SCAN_NANOSECONDS / nanoseconds_per_ray))
    for ray in rng.permutation(_rays(origin))[:count]:
        for side in (1, -1):
            points = origin.centre + side * np.outer(RADII, ray)
            values = probe(target, points)
            rises = np.flatnonzero(np.diff(values, prepend=origin.value) > 0)
            if len(rises):
                yield points[rises[values[rises].argmax()]]


def _rays(origin: LocalGaussian) -> Array:
    """Rows one sd long, along which a coordinate moves alone, or with the others following their regression on it."""
    precision = origin.precision
    alone = np.diag(precision.conditional_sds())
    followed = precision.covariances(np.arange(precision.dim)) / np.sqrt(precision.variances())[:, None]
    distinct = np.linalg.norm(precision.whiten(followed - alone), axis=1) > SAME_RAY
    return np.vstack([alone, followed[distinct]])


def relabellings(dim: int) -> Indices:
    """Orders of the coordinates that would switch a mixture's labels, for each common layout of its parameters.

    The mixture's parameters come first or last, and are grouped by label or by kind. An order turns all the labels by
    one place, or swaps the first two; those two moves generate every permutation. The identity is included.
    """
    orders = [np.arange(dim)]
    for labels in range(2, min(dim, MAX_LABELS) + 1):
        turn, swap = np.roll(np.arange(labels), 1), [1, 0, *range(2, labels)]
        for size in range(labels, min(dim, MAX_PARAMETERS_PER_LABEL * labels) + 1, labels):
            for block in (np.arange(size), np.arange(dim - size, dim)):
                for by_label in (block.reshape(labels, -1), block.reshape(-1, labels).T):
                    for permutation in (turn, swap):
                        order = np.arange(dim)
                        order[by_label] = by_label[permutation]
                        orders.append(order)
    return np.unique(orders, axis=0)
