"""Builds the model behind `density`: whatever the caller left open, the data decide."""

import math

import numpy as np

from fastlap.bases import Basis, BSpline, Cosine, Fourier
from fastlap.bases.axes import Axis
from fastlap.inference.density.sketch import Sketch
from fastlap.inference.density.smoothness import Candidate, best_prior
from fastlap.inference.density.support import candidate_axes, periodic_axes
from fastlap.models.likelihoods import Likelihood
from fastlap.models.log_density import LogDensity
from fastlap.models.observations import Observations
from fastlap.priors import Prior, Sobolev, Truncation
from fastlap.results.distribution import Distribution

# Knot intervals, or half as many Fourier functions. The size doubles while that gains WORTHWHILE nats of evidence.
COARSEST, FINEST = 32, 128
WORTHWHILE = 2.0


def choose_model(
    observations: Observations,
    bounds: tuple[float, float] | None,
    period: float | None,
    resolution: float | str | None,
    basis: Basis | None,
    prior: Prior | None,
) -> tuple[LogDensity, list[str]]:
    """The model, and sentences that say what was chosen."""
    support = basis.bounds if basis else bounds or (-math.inf, math.inf)
    _require_spread(observations, bounded=math.isfinite(support[1] - support[0]) or bool(period), resolution=resolution)
    sketch = Sketch.of(observations)
    step = sketch.rounding_step() if isinstance(resolution, str) else resolution
    if isinstance(resolution, str):
        resolution = step if step and _rounding_matters(sketch, step) else None
    if resolution is None:
        notes = _point_mass(sketch, refuse=basis is None)
    else:
        notes = [f"Each value stands for an interval of width {resolution:.6g}."]
    if prior is None:
        notes.append(f"The evidence chose the {'prior' if basis else 'basis and the prior'}.")
    if basis:
        axes: list[Axis] = [basis.axis]
    elif period:
        axes = periodic_axes(sketch, period, bounds, resolution or 0)
    else:
        observations.require_within(Axis(*support))
        # Knots must not come closer than the step, unless the likelihood knows about it.
        axes = candidate_axes(sketch, support, resolution or 0, (step or 0) * (2 if resolution else 25))

    if prior is not None:
        likelihood = Likelihood(observations, prior.restrict(basis or _basis_for(prior, axes[0])), resolution)
    elif basis:
        _, likelihood, prior, _ = best_prior(Likelihood(observations, basis, resolution))
    else:
        found = (_best_size(observations, axis, resolution, _finest(sketch, axis, resolution)) for axis in axes)
        _, likelihood, prior, _ = max(found, key=lambda candidate: candidate.log_evidence)
    model = LogDensity.from_likelihood(likelihood, prior)
    return model, notes + ([] if model.hypers else _misfit(model, sketch))


def _misfit(model: LogDensity, sketch: Sketch) -> list[str]:
    """A warning if the fit is further from the data than chance explains. The bands say nothing of that."""
    u = model.basis.axis.to_unit(sketch.values)
    order = np.argsort(u, kind="stable")
    shares = sketch.counts[order] / model.n
    fitted = Distribution(model.basis, model.start(), model.likelihood.rule.breaks).cdf(u[order])
    # The sketch places the empirical distribution function only to within its own steps.
    gaps = np.abs(fitted - (shares.cumsum() - shares / 2)) - 1.5 * shares
    if gaps.max() < max(2 / math.sqrt(model.n), 0.002):  # Kolmogorov's 99.9% point
        return []
    return [
        f"Take care near x = {sketch.values[order[gaps.argmax()]]:.6g}: the model cannot follow the data there, "
        f"and its cdf is off by {gaps.max():.2g}. A larger basis, a weaker prior or a transform of x may help."
    ]


def _default_basis(axis: Axis, intervals: int) -> Basis:
    return Fourier(2 * math.ceil(intervals / 4), axis) if axis.periodic else BSpline(intervals + 3, axis)


def _basis_for(prior: Prior, axis: Axis) -> Basis:
    """Sobolev and Truncation mean something only for functions in order of frequency."""
    if isinstance(prior, Sobolev | Truncation):
        return (Fourier if axis.periodic else Cosine)(prior.m if isinstance(prior, Truncation) else COARSEST, axis)
    return _default_basis(axis, COARSEST)


def _best_size(observations: Observations, axis: Axis, resolution: float | None, finest: int) -> Candidate:
    sizes: list[Likelihood] = [Likelihood(observations, _default_basis(axis, finest), resolution)]
    while finest >> len(sizes) >= COARSEST:
        sizes.append(sizes[-1].coarsened())
    best = best_prior(sizes.pop())
    while sizes:
        finer = best_prior(sizes.pop())
        if finer.log_evidence < best.log_evidence + WORTHWHILE:
            break
        best = finer
    return best


def _finest(sketch: Sketch, axis: Axis, resolution: float | None) -> int:
    """The most knot intervals that the data can speak to."""
    if resolution:
        # Knots inside a rounding interval would leave its shape free, on a thin, curved ridge of the posterior.
        most = 1 / (resolution * np.exp(np.max(axis.log_slope(sketch.values))))
    else:
        # More than there are, in effect, distinct values could only chase the ties.
        most = max(sketch.counts.sum() ** 2 / (sketch.counts**2).sum(), COARSEST / 2)
    most = int(np.clip(most + 1e-6, 2, FINEST))
    return most if most < COARSEST else 1 << (most.bit_length() - 1)


def _rounding_matters(sketch: Sketch, step: float) -> bool:
    """Whether knots could come within a few steps of each other. If not, intervals give the same fit more slowly."""
    low, high = sketch.shortest_interval(0.5)
    return high - low < FINEST / 4 * step


def _require_spread(observations: Observations, bounded: bool, resolution: float | str | None) -> None:
    if observations.total < 2 - 1e-9:
        raise ValueError(
            f"x has {observations.total:g} observation in all, and a density needs at least two. "
            "If there are weights, they are counts: scale them to sum to the sample size."
        )
    if observations.low == observations.high and not bounded and not isinstance(resolution, float):
        raise ValueError(
            f"x is constant: every value is {observations.low!r}, so the data have no spread. "
            "Give bounds, or the resolution that they were rounded to."
        )


def _point_mass(sketch: Sketch, refuse: bool) -> list[str]:
    """A sentence on a value that is tied far more often than its neighbours; an error if it dominates."""
    top = sketch.counts.argmax()
    share = sketch.counts[top] / sketch.counts.sum()
    neighbours = np.pad(sketch.counts, 1, constant_values=1)[[top, top + 2]]
    if share < 0.02 or sketch.counts[top] < 10 * neighbours.max() or len(sketch.values) == 1:
        return []
    message = (
        f"x has a point mass: {share:.0%} of it is exactly {sketch.values[top]:g}, which no density can describe. "
        "Fit the other values alone, or give the resolution that x was rounded to."
    )
    if refuse and share >= 0.2:
        raise ValueError(message)
    return [message]
