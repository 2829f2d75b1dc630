"""Finds wide lumps of mass that have no maximum of their own, such as the slab under a spike.

Along an axis through the mode the density then only falls. But the mass per unit of log distance, which is the density
times the distance, falls past the spike and rises again to a peak at one sd of the slab.
"""

import math
from collections.abc import Iterator

import numpy as np

from fastlap._core.targets.target import Target
from fastlap._util.linalg import unit_rows
from fastlap._util.types import Array
from fastlap.engine.laplace.local_gaussian import LEAST_INFLUENCE, LocalGaussian, Shape, rough_mode
from fastlap.engine.laplace.probes import probe_rays
from fastlap.engine.laplace.starts import some_coordinates
from fastlap.engine.model.contract import Model

# Distances in the mode's sds. Each is half as far again as the last, which is fine enough for a proposal's width.
RADII = np.geomspace(1, 1e7, 40)
# The first of them reach 60 sds, where a normal has fallen by so much that the rest need no look.
NEAR_RADII = 11
# The mass per unit of log distance must recover by this many nats. A Cauchy distribution's gains only 0.06.
LEAST_RECOVERY = 0.5
# If the density itself rises by more than this many nats, there is a mode, and finding that is the climbs' job.
MOST_RISE = 0.1
# The shoulder keeps the mode's width in any other coordinate that it widens less than this. Heavy tails cover that.
LEAST_STRETCH = 3
# A known lump covers the shoulder if it explains the density there to within this many nats.
COVERED = 2


def shoulders_under(
    model: Model, target: Target, origin: LocalGaussian, known: list[LocalGaussian], rng: np.random.Generator
) -> list[LocalGaussian]:
    """Those that matter and that no `known` lump covers. The first of those is the main mode."""
    found: list[LocalGaussian] = []
    sds = origin.precision.conditional_sds()
    coordinates = some_coordinates(len(sds), rng)
    rays = unit_rows(coordinates, len(sds)) * sds
    values = np.full((len(rays), len(RADII)), -np.inf)
    values[:, :NEAR_RADII] = probe_rays(target, origin.centre, rays, RADII[:NEAR_RADII])
    # A shoulder that is this far down would not matter, even if it were as wide as the last radius in every coordinate.
    hopeless_fall = (len(sds) + 2) * math.log(RADII[-1]) - math.log(LEAST_INFLUENCE)
    goes_on = values[:, NEAR_RADII - 1] > origin.value - hopeless_fall
    values[goes_on, NEAR_RADII:] = probe_rays(target, origin.centre, rays[goes_on], RADII[NEAR_RADII:])
    for row, peak in _second_peaks(values):
        point, value = origin.centre + RADII[peak] * rays[row], values[row, peak]
        if any(lump.log_density(point) > value - COVERED for lump in known + found):
            continue
        stretches = rough_mode(model, point).precision.conditional_sds() / sds
        stretches[stretches < LEAST_STRETCH] = 1
        stretches[coordinates[row]] = RADII[peak]
        top = value + 0.5  # one sd out, a Gaussian is half a nat below its top
        shoulder = LocalGaussian(origin.centre, origin.precision.stretched(stretches), top, Shape.SHOULDER)
        if shoulder.matters_beside(known[0]):
            found.append(shoulder)
    return found


def _second_peaks(values: Array) -> Iterator[tuple[int, int]]:
    """Each row in which the mass per unit of log distance peaks again while the density falls, and where it does."""
    log_masses = values + np.log(RADII)
    recoveries = log_masses - np.minimum.accumulate(log_masses, axis=1)
    recoveries[np.isnan(recoveries)] = 0
    for row in np.flatnonzero(recoveries.max(axis=1) >= LEAST_RECOVERY).tolist():
        peak = int(recoveries[row].argmax())
        if peak < len(RADII) - 1 and not (np.diff(values[row, : peak + 1]) > MOST_RISE).any():
            yield row, peak
