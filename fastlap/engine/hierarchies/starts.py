"""Points from which to fit a hierarchy that has no mode, or none near its mass."""

import numpy as np
from scipy.linalg import block_diag

from fastlap._core.targets.affine import Slice
from fastlap._core.targets.target import Target
from fastlap._util.types import Array
from fastlap.engine.hierarchies.detection import MOST_SCALES, Scale, coordinates_of, scales_at, with_others
from fastlap.engine.laplace.ascent import Ascent
from fastlap.engine.laplace.local_gaussian import LocalGaussian, Shape
from fastlap.engine.laplace.mode_search import HasOtherStarts, other_starts
from fastlap.engine.mcmc.chains import Chains
from fastlap.engine.mcmc.warmup import WarmupOptions, warm_up
from fastlap.engine.model.contract import Model
from fastlap.engine.model.coordinates import Coordinates
from fastlap.engine.model.precision import DensePrecision
from fastlap.engine.model.stand_in import StandIn

# Far from the posterior, only a coordinate with this share is taken for a scale.
SURE_SHARE = 0.6
# So is one with which a climb has narrowed others by this much in log sd.
NECK_NARROWING = 2.5
# A climb only gives the fits their start, so it is cut short.
MAX_STEPS = 200
PILOT_CHAINS = 2


class Held(StandIn, HasOtherStarts):
    """The posterior of all other coordinates, with these scales fixed as they are at the point."""

    log_constant = 0.0  # nothing reads this

    def __init__(self, original: Model, point: Array, scales: list[Scale]) -> None:
        super().__init__(original, original.traits)
        self._point, self.scales = point, scales
        self._free = np.delete(np.arange(len(point)), coordinates_of(scales))
        self.coordinates = Coordinates.plain([original.coordinates.names[i] for i in self._free])

    def target(self, threads: int = 1) -> Target:
        return Slice(self.original.target(threads), self._point, self._free)

    def start(self, threads: int = 1) -> Array:
        return self._point[self._free]

    def other_starts(self, threads: int = 1) -> list[Array]:
        return [start[self._free] for start in other_starts(self.original, threads)]

    def whole(self, others: Array) -> Array:
        """The original's point."""
        point = self._point.copy()
        point[self._free] = others
        return point

    def lump(self, mode: LocalGaussian) -> LocalGaussian:
        """One of its modes as a lump of the original posterior, which has no smooth maximum there."""
        order = np.argsort(np.append(self._free, coordinates_of(self.scales)))
        root = block_diag(mode.precision.dense_root(), np.diag([scale.sd for scale in self.scales]))
        precision = DensePrecision.from_covariance_root(root[order])
        return LocalGaussian(self.whole(mode.centre), precision, mode.value, Shape.ROUGH)


def scales_at_start(model: Model, threads: int) -> list[Scale]:
    scales = scales_at(model.target(threads), model.traits.relative_error, model.start())
    return [scale for scale in scales if scale.share > SURE_SHARE]


def settled(model: Model, scales: list[Scale], threads: int) -> tuple[Array, list[Scale]]:
    """The mode with these `scales_at_start` held as they are there, and the scales that it shows. There may be none.

    One that the start does not show makes the climb run into its neck, where it does show.
    """
    target, relative_error, start = model.target(threads), model.traits.relative_error, model.start()
    for _ in range(MOST_SCALES):
        count, others = len(scales), Held(model, start, scales)
        ascent = Ascent(others.target(threads), others.start(), relative_error)
        ascent.run(MAX_STEPS)
        point = others.whole(ascent.point)
        found = scales_at(target, relative_error, point)
        narrowings = [(scale, scale.rate * (point - start)[scale.coordinate] / 2) for scale in found]
        necks = [scale for scale, narrowing in narrowings if narrowing > NECK_NARROWING]
        if ascent.runaway is not None and not necks:  # an effect in the tail of a t gives the rate the other sign
            necks = [scale for scale, narrowing in narrowings if narrowing < -NECK_NARROWING]
        scales = with_others(scales, necks, len(start))
        if len(scales) == count:
            return (point, scales or found) if ascent.runaway is None else (start, [])
    return start, []


def pilot_draws(model: Model, gaussian: LocalGaussian | None, count: int, threads: int) -> Array:
    """So many from each of a few chains of NUTS, on the internal scale. They only steer a run, so the seed is fixed."""
    draws = np.empty((PILOT_CHAINS, count, model.coordinates.dim))
    with Chains(model, PILOT_CHAINS, 0, threads) as chains:
        warm_up(chains, "nuts", gaussian, WarmupOptions(), count)
        chains.run(draws)
    return draws.reshape(-1, draws.shape[2])
