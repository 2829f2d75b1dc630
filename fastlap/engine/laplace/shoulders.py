"""Finds wide lumps of mass that have no maximum of their own, such as the slab under a spike.

Along an axis through the mode the density then only falls. But the mass per unit of log distance, which is the density
times the distance, falls past the spike and rises again to a peak at one sd of the slab.
"""

import numpy as np

from fastlap._core.targets.target import Target
from fastlap._util.types import Array
from fastlap.engine.laplace.local_gaussian import LocalGaussian, Shape, rough_mode
from fastlap.engine.laplace.probes import probe
from fastlap.engine.laplace.starts import MAX_RAYS
from fastlap.engine.model.contract import Model

# Distances in the mode's sds. Each is half as far again as the last, which is fine enough for a proposal's width.
RADII = np.geomspace(1, 1e7, 40)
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
    for coordinate in rng.permutation(len(sds))[:MAX_RAYS]:
        ray = np.zeros(len(sds))
        ray[coordinate] = sds[coordinate]
        points = origin.centre + np.outer(RADII, ray)
        values = probe(target, points)
        peak = _second_peak(values)
        if peak is None or any(lump.log_density(points[peak]) > values[peak] - COVERED for lump in known + found):
            continue
        stretches = rough_mode(model, points[peak]).precision.conditional_sds() / sds
        stretches[stretches < LEAST_STRETCH] = 1
        stretches[coordinate] = RADII[peak]
        top = values[peak] + 0.5  # one sd out, a Gaussian is half a nat below its top
        shoulder = LocalGaussian(origin.centre, origin.precision.stretched(stretches), top, Shape.SHOULDER)
        if shoulder.matters_beside(known[0]):
            found.append(shoulder)
    return found


def _second_peak(values: Array) -> int | None:
    """The index in RADII at which the mass per unit of log distance peaks again, if it does while the density falls."""
    log_masses = values + np.log(RADII)
    recoveries = np.nan_to_num(log_masses - np.minimum.accumulate(log_masses), nan=0)
    peak = int(recoveries.argmax())
    if recoveries[peak] < LEAST_RECOVERY or peak == len(RADII) - 1:
        return None
    return None if (np.diff(values[: peak + 1]) > MOST_RISE).any() else peak
