"""Builds the model behind `density` for two or three columns."""

import functools
from collections.abc import Iterator

import numpy as np

from fastlap._util.types import Array
from fastlap.bases import Basis, Tensor
from fastlap.bases.rules import gauss, grid
from fastlap.densities.data.column import Column
from fastlap.densities.data.observations import Table
from fastlap.densities.data.placement import Rounding
from fastlap.densities.model.likelihoods import Likelihood
from fastlap.densities.model.log_density import LogDensity
from fastlap.densities.selection.choose import basis_for
from fastlap.densities.selection.smoothness.averaging import Blend
from fastlap.densities.selection.smoothness.evidence import total_evidence
from fastlap.densities.selection.splines.search import fit_given
from fastlap.densities.selection.tensors.principal_axes import candidate_spaces
from fastlap.densities.selection.tensors.reduction import reduced, tamed
from fastlap.densities.selection.tensors.search import TensorSearch, best_axis
from fastlap.priors import Prior

SIZE_FOR_PRIOR = {2: 10, 3: 5}  # functions per axis, by the number of columns


def _spread(steps: Array, bounds: Array, x: Array, weights: Array | None) -> Iterator[tuple[Array, Array | None]]:
    """Each coarsely rounded value, spread evenly over its interval by a three-point rule."""
    places, shares = (grid([gauss(3 if step else 1)[part] for step in steps]) for part in (0, 1))
    low, high = (np.clip(x + side * steps / 2, *bounds.T) for side in (-1, 1))
    for place, share in zip(places, shares.prod(axis=1), strict=True):
        yield low + place * (high - low), share * (np.ones(len(x)) if weights is None else weights)


def choose_joint_model(rows: Table, columns: list[Column], basis: Basis | None, prior: Prior | None) -> LogDensity:
    steps = np.array([column.ties.rounding.resolution or 0 for column in columns])
    sample = rows.staged(functools.partial(_spread, steps, np.array([column.support for column in columns])))
    repeats = min(column.ties.repeats for column in columns)
    axes = [best_axis(c.axes, c.observations, c.grain, repeats) for c in columns if basis is None]
    if prior is not None:
        basis = basis or Tensor(*(basis_for(prior, axis, SIZE_FOR_PRIOR[len(axes)]) for axis in axes))
        return LogDensity.from_likelihood(Likelihood.of(sample, prior.restrict(basis), Rounding()), prior)
    if basis:
        likelihood = Likelihood.of(sample, basis, Rounding()).raised_to(1 / repeats)
        return Blend.of(fit_given(likelihood), repeats).model()

    spaces = candidate_spaces(sample, columns, axes, repeats)
    searches = (TensorSearch(sample, space, grains, repeats) for space, grains in spaces)
    best = max(searches, key=lambda search: total_evidence(search.settings))
    best.refine()
    return tamed(Blend.of([reduced(setting) for setting in best.settings], repeats)).model()
