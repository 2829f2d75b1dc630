"""Builds the model behind `density` for two or three columns."""

from collections.abc import Iterator

import numpy as np

from fastlap._types import Array, Indices
from fastlap.bases import Basis, Fourier, Tensor
from fastlap.bases.axes import Axis, ProductSpace
from fastlap.bases.rules import gauss, grid
from fastlap.bases.waves import Waves
from fastlap.inference.density.adapt import fit_given
from fastlap.inference.density.blend import Blend
from fastlap.inference.density.choose import Column, basis_for
from fastlap.inference.density.sketch import Sketch
from fastlap.inference.density.smoothness import Setting, climb, total_evidence
from fastlap.inference.density.spectrum import Spectrum, reduced, tamed
from fastlap.inference.density.support import candidate_axes
from fastlap.models.likelihoods import Likelihood
from fastlap.models.log_density import LogDensity
from fastlap.models.observations import Observations, Rows, Sample
from fastlap.models.placement import Placement, Rounding
from fastlap.priors import Prior

# Functions per axis, by the number of columns.
FIRST_SIZE, MAX_SIZE, SIZE_FOR_PRIOR = {1: 16, 2: 10, 3: 6}, {1: 16, 2: 48, 3: 15}, {2: 10, 3: 5}
GROWTH = 1.5
# The products number at most this many per observation, within these limits. The time grows faster than their square.
PRODUCTS_PER_ROW, PRODUCT_LIMITS = 0.4, (400, 1100)
CROWDED = 0.3  # an axis grows if the data determine this many coefficients among its two finest functions
WORTHWHILE = 1.0  # nats of evidence
CORRELATED = 0.3  # above this, principal axes are tried too
THIN = 0.04  # and they alone, if the correlations have an eigenvalue below this
OUTLYING = 12  # widths of the densest half of a column; rows beyond it do not count towards the correlation


class Spread(Rows):
    """The same rows, with each coarsely rounded value spread evenly over its interval by a three-point rule."""

    def __init__(self, rows: Rows, steps: Array, bounds: Array) -> None:
        vars(self).update(vars(rows))
        self._steps, self._bounds = steps, bounds

    def chunks(self) -> Iterator[tuple[Array, Array | None]]:
        places, shares = (grid([gauss(3 if step else 1)[part] for step in self._steps]) for part in (0, 1))
        for x, weights in super().chunks():
            low, high = (np.clip(x + side * self._steps / 2, *self._bounds.T) for side in (-1, 1))
            for place, share in zip(places, shares.prod(axis=1), strict=True):
                yield low + place * (high - low), share * (np.ones(len(x)) if weights is None else weights)


def choose_joint_model(rows: Rows, columns: list[Column], basis: Basis | None, prior: Prior | None) -> LogDensity:
    steps = np.array([column.ties.rounding.resolution or 0 for column in columns])
    sample = Spread(rows, steps, np.array([column.support for column in columns]))
    repeats = min(column.ties.repeats for column in columns)
    if prior is not None:
        basis = basis or Tensor(*(basis_for(prior, _best_axis(c), SIZE_FOR_PRIOR[len(columns)]) for c in columns))
        return LogDensity.from_likelihood(Likelihood.of(sample, prior.restrict(basis), Rounding()), prior)
    if basis:
        likelihood = Likelihood.of(sample, basis, Rounding()).raised_to(1 / repeats)
        return Blend.of(fit_given(likelihood), repeats).model()

    plain, grains = ProductSpace([_best_axis(column) for column in columns]), np.array([c.grain for c in columns])
    spaces = _spaces(rows, columns, plain, steps)
    searches = [_Search(sample, space, np.linalg.norm(space.mixing * grains, axis=1), repeats) for space in spaces]
    best = max(searches, key=lambda search: total_evidence(search.settings))
    best.refine()
    return tamed(Blend.of([reduced(setting) for setting in best.settings], repeats)).model()


class _Search:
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
        self._placement = Placement(sample, space, Rounding(), 1)
        self._sums = np.append(0, self._basis(self._limits).statistics(self._placement)).reshape(self._limits + 1)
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
        family = Spectrum(basis)
        if earlier:
            start[tuple(slice(size + 1) for size in self._sizes)].flat[1:] = earlier.mode
        likelihood = Likelihood(self._placement, basis, sums, self._power)
        setting = climb(family, likelihood, earlier.theta if earlier else family.means, start.ravel()[1:], checked=True)
        return [setting] if setting else []


def _best_axis(column: Column) -> Axis:
    return _best_of(column.axes, column.observations, column.grain)


def _best_of(axes: dict[Axis, float], observations: Observations, grain: float) -> Axis:
    """The map under which a few waves best describe this column alone."""
    if len(axes) == 1:
        return next(iter(axes))
    return max(
        axes, key=lambda axis: axes[axis] + total_evidence(_Search(observations, axis, np.array([grain]), 1).settings)
    )


def _spaces(rows: Rows, columns: list[Column], plain: ProductSpace, steps: Array) -> list[ProductSpace]:
    """The columns as they are, or the principal axes of those that have no bound and no period, or both."""
    free = np.flatnonzero([np.isinf(axis.bounds).all() for axis in plain.axes])
    if len(free) < 2 or rows.total <= len(free) + 1:
        return [plain]
    centre, sds, correlations = _robust_moments(rows, [columns[j] for j in free], free, steps[free])
    values, vectors = np.linalg.eigh(correlations)
    if values[0] < 1e-13:
        names = [columns[j].observations.name for j in free[np.abs(vectors[:, 0]) > 1e-3]]
        raise ValueError(f"{' and '.join(names)} are exactly collinear, so they have no joint density. Leave one out.")
    if np.abs(correlations - np.eye(len(free))).max() < CORRELATED:
        return [plain]
    shift, mixing, axes = np.zeros(len(columns)), np.eye(len(columns)), list(plain.axes)
    shift[free], mixing[np.ix_(free, free)] = centre, vectors.T / sds
    chunks = list(rows.chunks())
    weights = None if chunks[0][1] is None else np.concatenate([weights for _, weights in chunks])
    for j in free:
        observations = Observations(np.concatenate([(x - shift) @ mixing[j] for x, _ in chunks]), weights)
        step = float(np.abs(mixing[j]) @ steps)
        axes[j] = _best_of(candidate_axes(Sketch.of(observations), axes[j].bounds, step, 2 * step), observations, step)
    return [plain] * bool(values[0] > THIN) + [ProductSpace(axes, shift, mixing, plain.axes)]


def _robust_moments(rows: Rows, columns: list[Column], which: Indices, steps: Array) -> tuple[Array, Array, Array]:
    """Means, sds and correlations, with the variance of rounding."""
    lows, highs = np.transpose(
        [c.sketch.shortest_interval(0.5) if len(c.sketch.values) > 1 else (0, 1) for c in columns]
    )
    middles, widths = lows + (highs - lows) / 2, highs - lows
    sums = np.zeros((len(which) + 1,) * 2)
    for x, weights in rows.chunks():
        z = np.column_stack([np.ones(len(x)), (x[:, which] - middles) / widths])
        near = (np.abs(z) < OUTLYING).all(axis=1)
        sums += z[near].T * (1 if weights is None else weights[near]) @ z[near]
    if sums[0, 0] <= len(which) + 1:
        return middles, widths, np.eye(len(which))
    means = sums[0, 1:] / sums[0, 0]
    cov = sums[1:, 1:] / sums[0, 0] - np.outer(means, means) + np.diag((steps / widths) ** 2 / 12)
    sds = np.sqrt(np.maximum(np.diagonal(cov), 1e-300))
    return middles + widths * means, widths * sds, cov / np.outer(sds, sds)
