"""Builds the model behind `density` for one column: whatever the caller left open, the data decide."""

import math

import numpy as np

from fastlap.bases import Basis, BSpline, Cosine, Fourier
from fastlap.bases.axes import Axis
from fastlap.bases.rules import ProductRule
from fastlap.densities.data.column import Column
from fastlap.densities.model.likelihoods import Likelihood
from fastlap.densities.model.log_density import LogDensity
from fastlap.densities.selection.smoothness.averaging import Blend
from fastlap.densities.selection.smoothness.evidence import total_evidence
from fastlap.densities.selection.splines.search import Search, fit_given
from fastlap.priors import Prior, Sobolev, Truncation

SIZE_FOR_PRIOR = 32


def choose_model(column: Column, basis: Basis | None, prior: Prior | None, threads: int) -> LogDensity:
    observations, ties = column.observations, column.ties
    if prior is not None:
        basis = prior.restrict(basis or basis_for(prior, next(iter(column.axes)), SIZE_FOR_PRIOR))
        return LogDensity.from_likelihood(Likelihood.of(observations, basis, ties.rounding), prior)
    if basis:
        settings = fit_given(Likelihood.of(observations, basis, ties.rounding).raised_to(1 / ties.repeats))
    else:
        fits = {axis: Search(observations, axis, column.sketch, ties, threads).run() for axis in column.axes}
        settings = fits[max(fits, key=lambda axis: total_evidence(fits[axis]) + column.axes[axis])]
    return Blend.of(settings, ties.repeats).model()


def basis_for(prior: Prior, axis: Axis, size: int) -> Basis:
    """Sobolev and Truncation mean something only for functions in order of frequency."""
    if isinstance(prior, Sobolev | Truncation):
        return (Fourier if axis.periodic else Cosine)(prior.m if isinstance(prior, Truncation) else size, axis)
    return Fourier(size // 2, axis) if axis.periodic else BSpline(size + 3, axis)


def misfit(model: LogDensity, column: Column) -> list[str]:
    """A warning if the fit is further from the data than chance explains. The bands say nothing of that."""
    if model.hypers:
        return []
    sketch, rule, total = column.sketch, model.likelihood.finer.rule, column.observations.total
    assert not isinstance(rule, ProductRule)
    u = model.basis.axis.to_unit(sketch.values)
    order = np.argsort(u, kind="stable")
    shares = sketch.counts[order] / total
    heights = model.basis.series(rule.points, model.start())
    masses = rule.weights * np.exp(heights - heights.max())
    fitted = np.interp(u[order], np.append(0, rule.weights.cumsum()), np.append(0, masses.cumsum()) / masses.sum())
    # The sketch places the empirical distribution function only to within its own steps.
    errors = fitted - (shares.cumsum() - shares / 2)
    gaps = np.abs(errors - (np.median(errors) if column.period else 0)) - 1.5 * shares  # a circle has no start
    heaped = 2 * column.ties.rounding.heaps.counts.max(initial=0) / total
    if gaps.max() < heaped + max(2 * math.sqrt(column.ties.repeats / total), 0.002):  # Kolmogorov's 99.9% point
        return []
    return [
        f"Take care near x = {sketch.values[order[gaps.argmax()]]:.6g}: the model cannot follow the data there, "
        f"and its cdf is off by {gaps.max():.2g}. A larger basis, a weaker prior or a transform of x may help."
    ]
