"""Points from which to fit a hierarchy that has no mode, or none near its mass."""

import numpy as np

from fastlap._core.targets.affine import Affine
from fastlap._core.targets.target import Target
from fastlap._util.linalg import unit_rows
from fastlap._util.types import Array
from fastlap.engine.hierarchies.detection import MOST_SCALES, Scale, coordinates_of, scales_at, with_others
from fastlap.engine.laplace.ascent import Ascent
from fastlap.engine.mcmc.chains import Chains
from fastlap.engine.mcmc.warmup import WarmupOptions, warm_up
from fastlap.engine.model.contract import Model

# Far from the posterior, only a coordinate with this share is taken for a scale. In a neck it is nearly one.
SURE_SHARE = 0.7
# A climb only gives the fits their start, so it is cut short.
MAX_STEPS = 200
# These put a mean within about a third of an sd of where the chains are.
PILOT_CHAINS = 2
PILOT_DRAWS = 20


def held(target: Target, point: Array, coordinates: list[int]) -> Affine:
    """The target of all other coordinates, with these fixed as they are at the point."""
    fixed = np.zeros(len(point))
    fixed[coordinates] = point[coordinates]
    return Affine(target, fixed, unit_rows(np.delete(np.arange(len(point)), coordinates), len(point)))


def settled(target: Target, relative_error: float, start: Array) -> tuple[Array, list[Scale]]:
    """The mode with the scales held as they are at the start, and the scales that it shows. There may be none.

    One that the start does not show makes the climb run into its neck, where it does show.
    """
    scales = [scale for scale in scales_at(target, relative_error, start) if scale.share > SURE_SHARE]
    for _ in range(MOST_SCALES):
        fixed = coordinates_of(scales)
        others = held(target, start, fixed)
        ascent = Ascent(others, np.delete(start, fixed), relative_error)
        ascent.run(MAX_STEPS)
        point = others.moved(ascent.point[None])[0][0]
        found = scales_at(target, relative_error, point)
        if ascent.runaway is None:
            return point, scales or found
        scales = with_others(scales, [scale for scale in found if scale.share > SURE_SHARE])
        if len(scales) == len(fixed):
            break
    return start, []


def typical_point(model: Model, threads: int) -> Array:
    """The mean of a few draws of NUTS. They may miss a neck, but unlike a mode they lie where the volume is.

    It only chooses coordinates, so its seed is fixed.
    """
    draws = np.empty((PILOT_CHAINS, PILOT_DRAWS, model.coordinates.dim))
    with Chains(model, PILOT_CHAINS, 0, threads) as chains:
        warm_up(chains, "nuts", None, WarmupOptions(), PILOT_DRAWS)
        chains.run(draws)
    return draws.mean(axis=(0, 1))
