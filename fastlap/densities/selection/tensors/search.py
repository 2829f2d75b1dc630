"""Fits a Matern prior on products of waves in one space, and adds waves while the evidence gains by them."""

import numpy as np

from fastlap._util.types import Array, Indices
from fastlap.bases import Basis, Fourier, Tensor
from fastlap.bases.axes import Axis
from fastlap.bases.spaces import ProductSpace
from fastlap.bases.waves import Waves
from fastlap.densities.data.observations import Sample
from fastlap.densities.data.placement import Rounding, place
from fastlap.densities.model.likelihoods import Likelihood
from fastlap.densities.selection.smoothness.evidence import Setting, total_evidence
from fastlap.densities.selection.smoothness.matern import Spectrum

# By the number of columns: functions per axis, and the nodes that a fit may need before it counts as too sharp.
FIRST_SIZE, MAX_SIZE = {1: 16, 2: 10, 3: 6}, {1: 16, 2: 48, 3: 15}
MAX_NODES = {1: 2**12, 2: 130**2, 3: 52**3}
GROWTH = 1.5
# The products number at most this many per observation, within these limits. The time grows faster than their square.
PRODUCTS_PER_ROW, PRODUCT_LIMITS = 0.4, (400, 1100)
CROWDED = 0.3  # an axis grows if the data determine this many coefficients among its two finest functions
WORTHWHILE = 1.0  # nats of evidence


class TensorSearch:
    """`settings` holds the fit on the best sizes so far, if there is one. The data are read once.

    No axis gets more functions than it has lengths of its `grains`, the steps below which the data say nothing.
    """

    def __init__(self, sample: Sample, space: Axis | ProductSpace, grains: Array, repeats: float) -> None:
        self._space, self._power = space, 1 / repeats
        axes = space.axes
        slopes = [np.exp(np.max(axis.log_slope(axis.from_unit(axis.lattice(64))))) for axis in axes]
        self._limits = np.clip(1.001 / np.maximum(grains * slopes, 1e-9), 2, MAX_SIZE[len(axes)]).astype(int)
        self._limits -= self._limits % 2 * [axis.periodic for axis in axes]  # a sine for each cosine
        self._factors = [
            (Fourier if a.periodic else Waves)(size, a) for a, size in zip(axes, self._limits, strict=True)
        ]
        self._placement, sums = place(sample, space, Rounding(), 1, self._basis(self._limits).statistics_on)
        self._sums = np.append(0, sums).reshape(self._limits + 1)
        self._sizes = np.minimum(FIRST_SIZE[len(axes)], self._limits)
        self.settings = self._fit(self._sizes, None)

    def refine(self) -> None:
        while self.settings:
            (setting,) = self.settings
            assert isinstance(setting.family, Spectrum)
            sizes, needs = self._sizes.copy(), setting.freedom @ (setting.family.indices >= self._sizes - 1)
            wanted = np.where(needs > CROWDED, np.minimum(GROWTH * sizes, self._limits), sizes)
            while (open_axes := np.flatnonzero(sizes + 2 <= wanted)).size:
                axis = min(open_axes, key=lambda j: (sizes[j] / self._sizes[j], -needs[j]))
                sizes[axis] += 2
                if np.prod(sizes + 1) > np.clip(PRODUCTS_PER_ROW * setting.likelihood.total, *PRODUCT_LIMITS):
                    sizes[axis] = wanted[axis] = sizes[axis] - 2
            if (sizes == self._sizes).all():
                return
            settings = self._fit(sizes, setting)
            if total_evidence(settings) < setting.log_evidence + WORTHWHILE:
                return
            self._sizes, self.settings = sizes, settings

    def _basis(self, sizes: Indices) -> Basis:
        factors = [factor.truncated(int(size)) for factor, size in zip(self._factors, sizes, strict=True)]
        return Tensor(*factors).on(self._space) if isinstance(self._space, ProductSpace) else factors[0]

    def _fit(self, sizes: Indices, earlier: Setting | None) -> list[Setting]:
        basis, start = self._basis(sizes), np.zeros(sizes + 1)
        sums = self._sums[tuple(slice(size + 1) for size in sizes)].ravel()[1:].copy()
        family = Spectrum(basis, MAX_NODES[len(sizes)])
        if earlier:
            start[tuple(slice(size + 1) for size in self._sizes)].flat[1:] = earlier.mode
        likelihood = Likelihood(self._placement, basis, sums, self._power)
        theta = earlier.theta if earlier else family.means
        for stiffening in (0, 3, 6, 9, 12, 20):
            setting = family.climb(likelihood, family.stiffened(theta, stiffening), start.ravel()[1:])
            if setting or earlier:
                break
        return [setting] if setting else []


def best_axis(axes: dict[Axis, float], sample: Sample, grain: float, repeats: float) -> Axis:
    """The map under which a few waves best describe one column alone."""
    if len(axes) == 1:
        return next(iter(axes))
    fits = {axis: TensorSearch(sample, axis, np.array([grain]), repeats).settings for axis in axes}
    return max(axes, key=lambda axis: axes[axis] + total_evidence(fits[axis]))
