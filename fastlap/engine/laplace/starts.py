"""Points from which a climb may reach a new mode: scattered ones, rises along rays, and images under symmetries."""

import math

import numpy as np

from fastlap._core.simd import simd
from fastlap._core.targets.target import Target
from fastlap._util.linalg import unit_rows
from fastlap._util.types import Array, Indices
from fastlap.engine.laplace.local_gaussian import LocalGaussian
from fastlap.engine.laplace.probes import probe, probe_rays
from fastlap.engine.model.contract import Traits

# These numbers trade the reach of the search against its cost. No value of them can guarantee that all modes are found.

# Scattered starts lie this many sds from a mode, in each coordinate. A model of known shape names its own starts, and
# so needs few. For any other the scales are close together near the mode, where neighbours are most common.
SCATTER_IF_KNOWN_SHAPE = (4, 16)
# Nor does it need one at which the log density has fallen as the mode's Gaussian does, to within this share.
AS_NORMAL = 0.1
SCATTER = (2, 4, 6, 10, 15, 25, 50, 150)
# Points that are screened at each scale for a promising start. Their values cost no more than a climb or two.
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
    target: Target,
    traits: Traits,
    origin: LocalGaussian,
    known: list[LocalGaussian],
    calls: float,
    rng: np.random.Generator,
) -> list[Array]:
    """A pair of opposite points at each scale. A target of unknown shape gets screened and mirrored points too.

    Half as many are screened if all would take more than this many `calls`.
    """
    scales = np.array(SCATTER_IF_KNOWN_SHAPE if traits.known_shape else SCATTER)
    offsets = scales[:, None] * origin.precision.unwhiten(rng.standard_normal((len(scales), len(origin.centre))))
    starts = [origin.centre + side * offset for offset in offsets for side in (1, -1)]
    if traits.known_shape:
        falls = origin.value - probe(target, np.array(starts))
        expected = origin.value - origin.log_density(np.array(starts))
        return [start for start, ratio in zip(starts, falls / expected, strict=True) if not abs(ratio - 1) < AS_NORMAL]
    mirrored = [-origin.centre, origin.centre[::-1].copy()]  # the usual symmetries, of signs and of labels
    count = CANDIDATES if len(SCATTER) * CANDIDATES <= calls else CANDIDATES // 2
    return [*mirrored, *_promising(target, origin, known, count, rng), *starts]


def _promising(
    target: Target, origin: LocalGaussian, known: list[LocalGaussian], count: int, rng: np.random.Generator
) -> Array:
    """At each scale, the least explained and the highest of the candidates that the known modes do not explain."""
    shape = len(SCATTER), count, len(origin.centre)
    scores = simd.normals(rng, math.prod(shape)).reshape(shape) * np.array(SCATTER)[:, None, None]
    candidates = origin.centre + origin.precision.unwhiten(scores.reshape(-1, shape[2]))
    values = probe(target, candidates.reshape(shape))
    explained = origin.value - np.einsum("ijk,ijk->ij", scores, scores) / 2
    for mode in known:
        if mode is not origin:
            explained = np.maximum(explained, mode.log_density(candidates).reshape(values.shape))
    excess = values - explained
    is_promising = excess > LEAST_EXCESS
    chosen = np.zeros(values.shape, dtype=bool)
    for merit in (excess, np.where(is_promising, values, -np.inf)):
        chosen[np.arange(len(SCATTER)), merit.argmax(axis=1)] = True
    return candidates[(chosen & is_promising).ravel()]


def rises_along_rays(
    target: Target, traits: Traits, origin: LocalGaussian, calls: float, rng: np.random.Generator
) -> list[Array]:
    """On each ray from a mode, the highest point at which the density has begun to rise again.

    If all the distances would take more than this many `calls`, the rays take every other one, in turns.
    """
    nanoseconds_per_ray = 1 + 2 * len(RADII) * traits.nanoseconds
    count = min(MAX_RAYS, 1 + int(MAX_SCAN_NANOSECONDS / nanoseconds_per_ray))
    rays = rng.permutation(_rays(origin, rng))[:count]
    turns = 1 if 2 * len(rays) * len(RADII) <= calls else 2
    starts: list[Array] = []
    for turn in range(turns):
        radii, some = RADII[turn::turns], rays[turn::turns]
        both_ways = np.hstack([some, -some]).reshape(-1, rays.shape[1])
        values = probe_rays(target, origin.centre, both_ways, radii)
        rises = np.where(np.diff(values, prepend=origin.value) > 0, values, -np.inf)
        rising = rises.max(axis=1) > -np.inf
        starts.extend(origin.centre + radii[rises[rising].argmax(axis=1), None] * both_ways[rising])
    return starts


def some_coordinates(dim: int, rng: np.random.Generator) -> Indices:
    """Those along which to send rays: all of them, or MAX_RAYS at random."""
    return np.arange(dim) if dim <= MAX_RAYS else rng.permutation(dim)[:MAX_RAYS]


def _rays(origin: LocalGaussian, rng: np.random.Generator) -> Array:
    """Rows one sd long, along which a coordinate moves alone, or with the others following their regression on it."""
    precision = origin.precision
    coordinates = some_coordinates(precision.dim, rng)
    alone = unit_rows(coordinates, precision.dim) * precision.conditional_sds()
    followed = precision.covariances(coordinates) / np.sqrt(precision.variances())[coordinates, None]
    distinct = np.linalg.norm(precision.whiten(followed - alone), axis=1) > SAME_RAY
    return np.vstack([alone, followed[distinct]])


def relabellings(dim: int) -> Indices:
    """Orders of the coordinates that would switch a mixture's labels, for each common layout of its parameters.

    The mixture's parameters come first or last, and are grouped by label or by kind. An order turns all the labels by
    one place, or swaps the first two; those two moves generate every permutation. The identity is included.
    """
    identity = list(range(dim))
    orders = {tuple(identity)}
    for labels in range(2, min(dim, MAX_LABELS) + 1):
        for moved in ([labels - 1, *range(labels - 1)], [1, 0, *range(2, labels)]):
            for kinds in range(1, min(dim // labels, MAX_PARAMETERS_PER_LABEL) + 1):
                by_label = [label * kinds + kind for label in moved for kind in range(kinds)]
                by_kind = [kind * labels + label for kind in range(kinds) for label in moved]
                rest = dim - labels * kinds
                for block in (by_label, by_kind):
                    orders.add((*block, *identity[len(block) :]))
                    orders.add((*identity[:rest], *[rest + i for i in block]))
    return np.array(sorted(orders))
