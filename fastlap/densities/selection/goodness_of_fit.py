"""A Kolmogorov test of a fitted curve. The bands assume that the model is right, and say nothing of this."""

import math

import numpy as np

from fastlap._util.tally import sums_before
from fastlap._util.types import Array
from fastlap.densities.data.column import Column
from fastlap.densities.model.log_density import LogDensity

# About the 99.9% point of sqrt(n) times Kolmogorov's distance.
KOLMOGOROV_LIMIT = 2
# In a huge sample any model is rejected. An error in the cdf below this is not worth a warning.
HARMLESS_ERROR = 0.002
# The sketch places the empirical cdf only to within this many of its own steps, since it does not know where the
# hidden observations lie, nor where rounded ones did.
SKETCH_STEPS = 1.5
# Heaping moves the empirical cdf too, by at most this many times the greatest heap, since heaps overlap.
OVERLAPPING_HEAPS = 2


def misfit_notes(model: LogDensity, column: Column) -> list[str]:
    """A warning if the curve is further from the data than chance explains, and otherwise nothing.

    With censoring, the exact values are held to the law that the curve gives to those that escape it.
    """
    if model.hypers:  # there is no one curve yet
        return []
    sketch, total = column.sketch, column.observations.total
    u = model.basis.axis.to_unit(sketch.values)
    order = np.argsort(u, kind="stable")
    shares = sketch.counts[order] / total
    errors = _cdf_at_mode(model, column, u[order]) - (shares.cumsum() - shares / 2)
    if column.period:
        errors -= np.median(errors)  # a circle has no start
    distances = np.abs(errors) - SKETCH_STEPS * shares

    from_heaps = OVERLAPPING_HEAPS * column.ties.rounding.heaps.counts.max(initial=0) / total
    from_chance = KOLMOGOROV_LIMIT * math.sqrt(column.ties.repeats / total)
    if distances.max() < from_heaps + max(from_chance, HARMLESS_ERROR):
        return []
    return [
        f"Take care near x = {sketch.values[order[distances.argmax()]]:.6g}: the model cannot follow the data there, "
        f"and its cdf is off by {distances.max():.2g}. A larger basis, a weaker prior or a transform of x may help."
    ]


def _cdf_at_mode(model: LogDensity, column: Column, u: Array) -> Array:
    """By a running sum over the quadrature nodes, each of which covers a stretch as long as its weight."""
    rule = model.likelihood.finer.rule
    log_density = model.basis.series(rule.points, model.start())
    masses = rule.weights * np.exp(log_density - log_density.max())
    if column.product_limit is not None:
        masses *= column.product_limit.observers(model.basis.axis.from_unit(rule.points))
    return np.interp(u, sums_before(rule.weights), sums_before(masses) / masses.sum())
